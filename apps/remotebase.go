package apps

import (
	"context"
	"fmt"
	"io/fs"
	"strings"

	"github.com/thole-dev/thole/manifest/kustomize"
)

// remoteBases fetches what an application's kustomizations name by URL. A tenant gets nothing: it could
// read whatever the sync can reach. Project is that of an Argo CD application, whose repository Secrets count.
func (x *expanding) remoteBases(project string) *kustomize.Remotes {
	if x.restricted() {
		return nil
	}
	fetch := func(ctx context.Context, r Remote) (Artifact, error) {
		if err := x.offline(r, nil); err != nil {
			return Artifact{}, err
		}
		return x.fetch(ctx, r)
	}
	return &kustomize.Remotes{
		File: func(ctx context.Context, address string) ([]byte, error) {
			artifact, err := fetch(ctx, Remote{Kind: RemoteFile, URL: address})
			return artifact.Data, err
		},
		Repository: func(ctx context.Context, address, ref string) (_ fs.FS, err error) {
			r := Remote{URL: address, Ref: ref}
			artifact, found := x.atHand(r)
			switch {
			case found:
			case strings.HasPrefix(strings.ToLower(address), "file:"):
				err = fmt.Errorf("the base in %s is on the local disk, outside the source", r)
			case x.app.Kind == KindApplication:
				artifact, err = x.argoArtifact(ctx, r, project)
			default:
				artifact, err = fetch(ctx, r)
			}
			return artifact.Files, err
		},
	}
}
