package history

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/thole-dev/thole/apply/internal/api"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/apply/internal/parallel"
	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/apply/internal/set"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
)

// NamePrefix is how the names of the Secrets begin.
const NamePrefix = "thole-history-"

const (
	// secretType carries the version of the format.
	secretType        = "thole.dev/revision.v1" //nolint:gosec // A name, not a credential.
	idAnnotation      = "thole.dev/revision-id"
	secretsAnnotation = "thole.dev/secrets-digest" //nolint:gosec // As above.
	dataKey           = "content"
	// partSize keeps a Secret below the server's limit of 1 MiB.
	partSize = 1_000_000
)

// ErrNotStored means that a revision's objects cannot be had.
var ErrNotStored = errors.New("its objects are not stored")

// Store reaches the Secrets of one set's revisions.
type Store struct {
	API *api.Client
	Ref set.Ref
}

// address names a Secret so that sets of one name from different namespaces can have parts in the same one.
func (s Store) address(namespace string, number, part int) object.Address {
	name := strings.TrimRight(fmt.Sprintf("%.200s", s.Ref.Name), ".-")
	name = fmt.Sprintf("%s%s-%.4x-%d-%d", NamePrefix, name, sha256.Sum256([]byte(s.Ref.String())), number, part)
	return object.Address{ID: object.IDOf(builtin.Secret, namespace, name), Kind: builtin.V1(builtin.Secret)}
}

// Parts returns how many Secrets each namespace needs.
func (p Packed) Parts() map[string]int {
	parts := map[string]int{}
	for namespace, data := range p {
		parts[namespace] = (len(data) + partSize - 1) / partSize
	}
	return parts
}

// Write stores what is packed, and returns the namespaces that are done. It is no error if one does not exist yet.
// The digests are the input's of its secret values. Owners has the UID of the record under the set's namespace, and
// may have that of each other Namespace: to the first release, only an owner shows that a Secret may go with its namespace.
func (s Store) Write(ctx context.Context, revision set.Revision, packed Packed, digests map[string]string, owners map[string]types.UID) (written []string, fault error) {
	writer, namespaces := api.Writer{Client: s.API, Manager: "thole-history"}, slices.Sorted(maps.Keys(packed))
	faults := parallel.Map(s.API.Concurrency, namespaces, func(namespace string) error {
		part := 0
		for data := range slices.Chunk(packed[namespace], partSize) {
			at := s.address(namespace, revision.Number, part)
			metadata := map[string]any{
				"name": at.ID.Name, "namespace": namespace, "labels": map[string]any{object.HistoryLabel: s.Ref.ID()},
				"annotations": map[string]any{idAnnotation: revision.ID, secretsAnnotation: digests[namespace]},
			}
			owner := map[string]any{"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": string(owners[namespace])}
			if namespace == s.Ref.Namespace {
				owner["kind"], owner["name"] = "ConfigMap", s.Ref.ObjectName()
			}
			if owners[namespace] != "" {
				metadata["ownerReferences"] = []any{owner}
			}
			body := map[string]any{
				"apiVersion": "v1", "kind": "Secret", "type": secretType, "metadata": metadata,
				"data": map[string]any{dataKey: base64.StdEncoding.EncodeToString(data)},
			}
			if _, err := writer.Apply(ctx, at, body, true); err != nil {
				return refusal.Bare(err)
			}
			part++
		}
		return nil
	})
	for i, err := range faults {
		if err == nil {
			written = append(written, namespaces[i])
		} else if !apierrors.IsNotFound(err) {
			fault = cmp.Or(fault, err)
		}
	}
	return written, fault
}

// Read returns a revision's content, or an error that wraps [ErrNotStored] if any of it is missing or damaged.
func (s Store) Read(ctx context.Context, revision set.Revision) (*Content, error) {
	return s.read(ctx, revision, false)
}

// ReadRest is Read, but that it does without the Secrets of other namespaces whose parts are missing.
func (s Store) ReadRest(ctx context.Context, revision set.Revision) (*Content, error) {
	return s.read(ctx, revision, true)
}

func (s Store) read(ctx context.Context, revision set.Revision, lenient bool) (*Content, error) {
	fail := func(err error) error { return fmt.Errorf("revision %d of set %s: %w", revision.Number, s.Ref, err) }
	if len(revision.Parts) == 0 {
		return nil, fail(ErrNotStored)
	}
	type part struct {
		*Content
		err error
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(revision.Parts)), func(namespace string) bool { return namespace == s.Ref.Namespace })
	parts := parallel.Map(s.API.Concurrency, append([]string{s.Ref.Namespace}, others...), func(namespace string) part {
		content, err := s.readNamespace(ctx, revision, namespace)
		return part{content, err}
	})
	for i, p := range parts {
		switch {
		case lenient && i > 0 && errors.Is(p.err, ErrNotStored):
		case p.err != nil:
			return nil, fail(p.err)
		case i > 0:
			parts[0].Objects = append(parts[0].Objects, p.Objects...)
		}
	}
	return parts[0].Content, nil
}

func (s Store) readNamespace(ctx context.Context, revision set.Revision, namespace string) (*Content, error) {
	var data []byte
	for part := range revision.Parts[namespace] {
		at := s.address(namespace, revision.Number, part)
		live, err := s.API.Get(ctx, at)
		if err != nil {
			return nil, refusal.Bare(err)
		}
		if live == nil || live.Meta.Annotations[idAnnotation] != revision.ID {
			return nil, fmt.Errorf("%w: %s is missing", ErrNotStored, at.ID)
		}
		var secret corev1.Secret
		if err := json.Unmarshal(live.JSON, &secret); err != nil {
			return nil, err
		}
		if secret.Type != secretType {
			return nil, fmt.Errorf("%s is in the format %s, and this version reads %s: upgrade thole", at.ID, secret.Type, secretType)
		}
		data = append(data, secret.Data[dataKey]...)
	}
	content, err := unpack(data)
	if err != nil {
		return nil, fmt.Errorf("%w: %s is damaged: %w", ErrNotStored, s.address(namespace, revision.Number, 0).ID, err)
	}
	return content, nil
}

// SecretDigest returns the digest of the secret values that a revision has in a namespace, or "" if that
// is not known. Lost is set if the part that has it was stored, and is gone.
func (s Store) SecretDigest(ctx context.Context, revision set.Revision, namespace string) (digest string, lost bool, err error) {
	if revision.Parts[namespace] == 0 {
		return "", false, nil
	}
	live, err := s.API.GetMetadata(ctx, s.address(namespace, revision.Number, 0))
	switch {
	case conn.Denied(err):
		return "", false, nil
	case err != nil:
		return "", false, refusal.Bare(err)
	case live == nil || live.Meta.Annotations[idAnnotation] != revision.ID:
		return "", revision.Stored, nil
	}
	return live.Meta.Annotations[secretsAnnotation], false, nil
}

// Delete deletes a revision's Secrets. It is no error to be denied those that were never written.
func (s Store) Delete(ctx context.Context, revision set.Revision) error {
	var all []object.Address
	for namespace, parts := range revision.Parts {
		for part := range parts {
			all = append(all, s.address(namespace, revision.Number, part))
		}
	}
	return cmp.Or(parallel.Map(s.API.Concurrency, all, func(at object.Address) error {
		_, err := api.Writer{Client: s.API}.Delete(ctx, at, metav1.Preconditions{})
		if conn.Denied(err) && !revision.Stored {
			return nil
		}
		return refusal.Bare(err)
	})...)
}
