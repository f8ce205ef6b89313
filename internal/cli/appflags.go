package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/thole-dev/thole/apps"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/sops"
)

// appFlags are --apps, and the flags that go with it.
type appFlags struct {
	on      bool
	path    string
	names   []string
	sources []string

	allowUndefined bool

	flags *pflag.FlagSet
	// own are those that mean nothing without --apps.
	own []string
}

// addCommonFlags adds those that sync has too.
func (f *appFlags) addCommonFlags(cmd *cobra.Command) {
	f.flags, f.own = cmd.Flags(), []string{"app", "source", "allow-undefined"}
	f.flags.BoolVar(&f.on, "apps", false, "Read the input as the root of a Flux or Argo CD repository, and expand its applications")
	f.flags.StringSliceVar(&f.names, "app", nil, "With --apps: only this application and those beneath it, as NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME")
	f.flags.StringArrayVar(&f.sources, "source", nil, "With --apps: read a source from a folder, as `URL=FOLDER`; may be repeated")
	f.flags.BoolVar(&f.allowUndefined, "allow-undefined", false, "With --apps: take a variable without a value or a default for empty, as Flux did before 2.9")
}

// addFlags leaves --offline and --strict to a command that has them already.
func (f *appFlags) addFlags(cmd *cobra.Command) {
	f.addCommonFlags(cmd)
	f.own = append(f.own, "path")
	f.flags.StringVar(&f.path, "path", "", "With --apps: the `folder` or file at which the repository begins, such as clusters/prod (default its root)")
	for name, usage := range map[string]string{
		"offline": "With --apps: fetch nothing, and list the applications that need more as not expanded",
		"strict":  "With --apps: fail if an application is not expanded, or not in full",
	} {
		if f.flags.Lookup(name) == nil {
			f.flags.Bool(name, false, usage)
			f.own = append(f.own, name)
		}
	}
}

func (f *appFlags) value(name string) string {
	if flag := f.flags.Lookup(name); flag != nil {
		return flag.Value.String()
	}
	return ""
}

// given reports whether --apps is. It fails for a flag that is out of place with it, or without it.
func (f *appFlags) given() (bool, error) {
	misplaced, message := f.own, "--%s needs --apps"
	if f.on {
		misplaced, message = []string{"kustomize", "chart", "selector", "recursive", "var", "decryption-secret", "plan", "out", "revision"}, "--apps excludes --%s"
	}
	for _, name := range misplaced {
		if f.flags.Changed(name) {
			return false, usagef(message, name)
		}
	}
	return f.on, nil
}

// appRun is a repository that a command has opened, and what has become of its applications.
type appRun struct {
	a        *app
	flags    *appFlags
	checkout *apps.Checkout
	fetcher  apps.Fetcher
	keys     *sops.Keys
	chart    *chartFlags

	unmatched []string
	documents []appDocument
	errs      []error
	// partial counts the applications that were not expanded, or not in full.
	partial int
}

// appDocument is an application in the output of -o.
type appDocument struct {
	apps.ID
	Set string `json:"set"`
	// State is expanded, notExpanded or failed.
	State     string   `json:"state"`
	Reason    string   `json:"reason,omitempty"`
	Notes     []string `json:"notes,omitempty"`
	Suspended bool     `json:"suspended,omitempty"`
	Manual    bool     `json:"manual,omitempty"`
	Change    string   `json:"change,omitempty"`
	Settings  []string `json:"settings,omitempty"`
}

// folders returns what --source maps. A URL may have an equals sign, and a folder seldom does.
func (f *appFlags) folders() (map[string]string, error) {
	folders := map[string]string{}
	for _, pair := range f.sources {
		i := strings.LastIndex(pair, "=")
		if i < 1 || i == len(pair)-1 {
			return nil, usagef("--source must be URL=FOLDER")
		}
		folders[pair[:i]] = pair[i+1:]
	}
	return folders, nil
}

func (f *appFlags) open(a *app, in *inputs) (*appRun, error) {
	if len(in.files) != 1 {
		return nil, usagef("--apps needs one -f FOLDER, the root of the repository")
	}
	if info, err := os.Stat(in.files[0]); err == nil && !info.IsDir() {
		return nil, usagef("with --apps, -f is the root of the repository; name the file %s with --path", in.files[0])
	}
	if slices.Contains(f.names, "") || f.flags.Changed("app") && len(f.names) == 0 {
		return nil, usagef("--app cannot be empty")
	}
	folders, err := f.folders()
	if err := cmp.Or(err, in.chart.check()); err != nil {
		return nil, err
	}
	r := &appRun{a: a, flags: f, keys: sops.Ambient(), chart: &in.chart, unmatched: slices.Clone(f.names), documents: []appDocument{}}
	r.keys.IgnoreMAC, r.keys.Offline = true, f.value("offline") == "true"
	r.checkout, err = apps.OpenCheckout(in.files[0], folders)
	return r, err
}

func (r *appRun) close() { _, _ = r.fetcher.Close(), r.checkout.Close() }

func (r *appRun) entry(namespace string) *apps.Application {
	return apps.Entry(r.flags.path, cmp.Or(namespace, "default"), r.flags.value("applyset"))
}

// complete adds to a state of the repository what the flags say.
func (r *appRun) complete(env apps.Env) apps.Env {
	cluster := r.chart.options.Cluster
	env.AllowUndefined = r.flags.allowUndefined
	if env.Keys, env.KubeVersion, env.APIVersions = r.keys, cluster.KubeVersion, cluster.APIVersions; r.flags.value("offline") != "true" {
		env.Fetch = r.fetcher.Fetch
	}
	return env
}

// note records what has become of an application, and tells of all that is amiss but a failure.
func (r *appRun) note(application *apps.Application, incomplete []string, err error) *appDocument {
	r.unmatched = slices.DeleteFunc(r.unmatched, func(name string) bool { return application.Within(name) })
	document := appDocument{ID: application.ID, Set: application.Set, State: "expanded", Notes: incomplete, Suspended: application.Suspend, Manual: application.Manual}
	switch {
	case errors.Is(err, apps.ErrNotExpanded):
		document.State, document.Reason = "notExpanded", err.Error()
		r.a.notef("not expanded: %s: %v", application.ID, err)
	case err != nil:
		document.State, document.Reason = "failed", err.Error()
		for _, err := range splitErrors(err) {
			r.errs = append(r.errs, fmt.Errorf("%s: %w", application.ID, err))
		}
	case application.Manual:
		r.a.notef("note: %s has no automated sync, so a sync would not apply it", application.ID)
	case application.Suspend:
		r.a.notef("note: %s is suspended, so a sync would not apply it", application.ID)
	}
	for _, text := range incomplete {
		r.a.notef("note: %s: %s", application.ID, text)
	}
	if document.State == "notExpanded" || len(incomplete) > 0 {
		r.partial++
	}
	r.documents = append(r.documents, document)
	return &r.documents[len(r.documents)-1]
}

// noteExpansion reports whether there are objects to go on with.
func (r *appRun) noteExpansion(e *apps.Expansion, err error) bool {
	r.note(e.Application, e.Incomplete, err)
	for _, name := range e.Empty {
		r.a.notef("note: %s: %s has nothing in it, so a sync would not prune", e.Application.ID, name)
	}
	return err == nil
}

// summary counts the applications by their state.
func (r *appRun) summary() string {
	counts := map[string]int{}
	for _, document := range r.documents {
		counts[document.State]++
	}
	return fmt.Sprintf("applications: %d expanded, %d not expanded, %d failed", counts["expanded"], counts["notExpanded"], counts["failed"])
}

func (r *appRun) err() error {
	errs := slices.Clone(r.errs)
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, manifest.ErrUndefined) }); i >= 0 {
		errs[i] = fmt.Errorf("%w%s", errs[i], appAdvice(errs[i]))
	}
	for _, name := range r.unmatched {
		errs = append(errs, fmt.Errorf("no application is named %s", name))
	}
	if r.partial > 0 && r.flags.value("strict") == "true" {
		errs = append(errs, fmt.Errorf("--strict is set, and some applications are not expanded in full: %d", r.partial))
	}
	return errors.Join(errs...)
}
