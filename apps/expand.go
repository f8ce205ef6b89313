package apps

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/apps/internal/files"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
	"github.com/thole-dev/thole/status/cel"
)

// Env is all that an expansion can reach.
type Env struct {
	// Files is the repository itself, from its root. It must be safe for concurrent use. On disk, take it from [os.Root], which keeps links inside.
	Files fs.FS
	// URLs are the repository's own, and Branches those that Files stands for. A source with such a URL is read
	// from Files, unless it names another branch, a tag or a commit. Flux's source flux-system always is.
	URLs, Branches []string
	// OtherBranch says that Files does not stand for the default branch, so that a source which names no revision is fetched.
	OtherBranch bool
	// Revision is the commit of Files, if there is one.
	Revision string
	// Commits, if set, returns another revision of the repository if that is at hand, so that it need not be fetched.
	Commits func(ref string) (Artifact, bool)
	// Sources has the files of other sources by their URLs. They stand for any revision. Nil stands for Files.
	Sources map[string]fs.FS
	// Fetch gets any other source; see [Fetcher]. Without it, an application that needs one is [ErrNotExpanded], and the logins in a key Secret are not used.
	Fetch func(context.Context, Remote) (Artifact, error)

	// Client returns a client with the account's rights. Without it there is no cluster, and an expansion is only a preview.
	Client func(Account) (*thole.Client, error)
	// TakeOver lets a HelmRelease go on from the release that Helm or Flux has; see [Expansion.InHelm]. Without it, that is an error.
	TakeOver bool
	// KubeVersion and APIVersions describe the cluster to charts when there is none.
	KubeVersion string
	APIVersions []string

	// Keys decrypts SOPS files for an application without a key Secret. With a cluster, one that has a service account or a named project does not get them.
	Keys manifest.Decrypter

	// AllowUndefined takes a variable without a value or a default for empty, as Flux did before 2.9. So does a repository whose entry path installs such a Flux.
	AllowUndefined bool

	// HolderOf, if set, returns the application that a sync keeps in a set. That one keeps the set's name, whatever
	// becomes of those above it, since a chart's history is in the set; and no other application is given it.
	HolderOf func(namespace, set string) (ID, bool)

	// Declared has the sources and AppProjects that applications have declared so far.
	Declared *Declarations
	// Pending says that there are applications yet to be expanded, which may declare more. A source or an AppProject that is not
	// in Declared is then a [*MissingError]. Otherwise the cluster is asked for it, and the project "default" allows everything.
	Pending bool

	// planned is set in a walk, which applies nothing, and so must take ConfigMaps and Secrets from the repository.
	planned *planned
}

// Expansion is what an application consists of.
type Expansion struct {
	Application *Application
	// Objects are to be applied. They lack the declarations of applications, sources and projects.
	Objects []manifest.Object
	// Children are the applications that it declares. One that cannot be read has its Err set.
	Children []*Application
	// Suspended says that the application, or a source of it, is to be left as it is.
	Suspended bool
	// InHelm says that its release is still Helm's. Package release imports it, which should come before it is applied.
	InHelm bool
	// Empty names the files and folders that should have given objects, and had nothing in them. That is what a failed
	// generator leaves, so neither objects nor children should be pruned.
	Empty []string
	// Forgets says that objects which it no longer has are to leave its set, and stay in the cluster. So Flux does without
	// pruning, and then deletes them neither when pruning is turned on nor with the Kustomization.
	Forgets bool
	// Incomplete says what a preview had to do without: a key, or the variables in a cluster.
	Incomplete []string
	Reads      Reads

	declared []*declaration
	secrets  secrets
	// options add to [Expansion.ApplyOptions].
	options []func(*apply.Options)
	// charts has a digest of the input of each chart, and of any objects beside them. Equal inputs are the same release, whatever the chart makes up at random.
	charts []string
	// crds has the objects of a previewed HelmRelease's crds folders, each with the policy for an upgrade.
	crds map[apply.ID]string
	// objectWaves and childWaves are set only if a child is in a later wave than one of the objects.
	objectWaves map[apply.ID]int
	childWaves  map[ID]int
	// awaitedWaves has the children that are in an earlier wave than one of the objects.
	awaitedWaves map[ID]int
	// reused says that a release has the objects of an earlier revision.
	reused bool
	// hasChart says that a chart was rendered, also if by a kustomization.
	hasChart bool
	// env is the one that it was made in. Only a walk keeps it.
	env Env
	// sources has the specs of the sources and projects that were read, also after a failure.
	sources map[ID][]byte
	// alias is the name that the entry gives itself.
	alias ID
	// standIns says that made-up values have taken the place of some that could not be decrypted.
	standIns bool
}

// Reads is what an expansion depends on, besides its declaration. While none of it changes, neither does the expansion.
type Reads struct {
	// Files are the paths of [Env.Files] that were read or looked for. A folder that was listed ends in a slash: "./" for the root.
	Files []string
	// Revision says that [Env.Revision] was read.
	Revision bool
	// Objects are the sources, AppProjects, ConfigMaps and Secrets that were read or looked for.
	Objects []ID
	// Versions has the resource version of each ConfigMap and Secret that the cluster was asked for, or "" if it had none.
	Versions map[ID]string
	// Remotes has the [Remote.Key] of each source that was asked of [Env.Fetch].
	Remotes []string
	// Cluster says that the cluster was asked, for one of Objects or by a chart.
	Cluster bool
}

// expanding is one call of Expand.
type expanding struct {
	*Expansion
	// app is the application whose declaration is being followed. Only for the entry can it be another than the expansion's.
	app      *Application
	checkout *files.Recorder
	// project is the application's own, once that is known.
	project *project
	// own has what the entry declares, while it is built a second time by its own declaration.
	own map[ID]*declaration
	// lenient is the application's, or for the entry what it has found.
	lenient bool
}

// Expand returns one application's objects and children. It may be called from many goroutines. The expansion is never nil,
// but with an error it has only its Application and Reads. No error holds a value that was read from a Secret.
func Expand(ctx context.Context, app *Application, env Env) (*Expansion, error) {
	x := &expanding{
		Expansion: &Expansion{Application: app, Suspended: app.Suspend, sources: map[ID][]byte{}, secrets: slices.Clip(app.secrets), env: env},
		app:       app, checkout: files.Record(env.Files), lenient: app.lenient,
	}
	err := x.run(ctx)
	if errors.Is(err, kustomize.ErrRemote) && env.Fetch == nil {
		err = notExpanded{err}
	}
	x.Reads.Files = x.checkout.Paths()
	if err != nil {
		return &Expansion{Application: app, Reads: x.Reads, sources: x.sources}, x.secrets.hideIn(placed(app.Source, err))
	}
	if env.planned == nil {
		x.env = Env{} // The caller may keep the expansion for long.
	}
	return x.Expansion, nil
}

func (x *expanding) run(ctx context.Context) error {
	for _, p := range x.app.limits {
		if err := p.checkTarget(x.app); err != nil {
			return err
		}
	}
	objects, err := x.objects(ctx)
	if err != nil {
		return err
	}
	for _, p := range x.app.limits {
		if err := x.checkObjects(ctx, p, objects); err != nil {
			return err
		}
	}
	x.Empty = slices.Compact(slices.Sorted(slices.Values(append(x.Empty, manifest.EmptyInputs(objects)...))))
	manifest.NoteDecrypted(objects, x.Application.secrets)
	if err := cmp.Or(cel.Check(objects), x.divide(ctx, objects)); err != nil {
		return err
	}
	return x.reuseStored(ctx)
}

func (x *expanding) objects(ctx context.Context) ([]manifest.Object, error) {
	if x.app.Err != nil {
		return nil, x.app.Err
	}
	switch x.app.Kind {
	case KindEntry:
		return x.entry(ctx)
	case KindKustomization:
		return x.kustomization(ctx)
	case KindHelmRelease:
		return x.helmRelease(ctx)
	case KindApplication:
		return x.argoApplication(ctx)
	case KindApplicationSet:
		return x.applicationSet(ctx)
	}
	return nil, fmt.Errorf("%q is no kind of application", x.app.Kind)
}

func (x *expanding) noteRead(id ID) {
	if !slices.Contains(x.Reads.Objects, id) {
		x.Reads.Objects = append(x.Reads.Objects, id)
	}
}

func (x *expanding) noteIncomplete(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(x.Incomplete, note) {
		x.Incomplete = append(x.Incomplete, note)
	}
}

func (x *expanding) preview() bool { return x.env.Client == nil }

func digest(parts ...[]byte) string {
	sum := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(sum, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}
