package cli

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	kubeversion "k8s.io/apimachinery/pkg/util/version"

	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/manifest/kustomize"
)

// chartFlags are the flags that name a chart and its values. Their names and meanings are Helm's.
type chartFlags struct {
	source  chart.Source
	loader  chart.Loader
	values  chart.Values
	options chart.Options

	caFile, certFile, keyFile, passwordFile string

	// release points at the value of --applyset.
	release *string
	// offline is set by a command that has no cluster, and renders for --kube-version and --api-versions.
	offline bool
	// flags holds those that mean nothing without --chart.
	flags *pflag.FlagSet
	named *pflag.Flag

	// deploy is set by a command that applies the chart, and takes the place of rendering it.
	deploy func(context.Context, *app, *chart.Chart, chart.Options, processor) ([]manifest.Object, error)
	notes  string
}

// processor changes a chart's objects after rendering.
type processor = func([]manifest.Object) ([]manifest.Object, error)

// substituting returns the processor that substitutes the loader's variables.
func substituting(ctx context.Context, loader manifest.Loader) processor {
	return func(objects []manifest.Object) ([]manifest.Object, error) {
		if loader.Variables == nil {
			return objects, nil
		}
		return loader.Load(ctx, objects)
	}
}

func (f *chartFlags) addFlags(cmd *cobra.Command, release *string) {
	cmd.Flags().StringVar(&f.source.Chart, "chart", "", "Helm chart: a folder, a .tgz, an oci:// or https:// URL, REPO/NAME, or a name in --repo")
	f.release, f.named, f.flags = release, cmd.Flags().Lookup("chart"), pflag.NewFlagSet("chart", pflag.ContinueOnError)
	flags, v, access := f.flags, &f.values, &f.loader.Access
	flags.StringVar(&f.source.Repository, "repo", "", "URL of the repository that has the chart")
	flags.StringVar(&f.source.Version, "version", "", "Version of the chart, or a range such as ^1.2 (default the highest that is no pre-release)")
	flags.StringArrayVar(&v.Files, "values", nil, "File or URL of the chart's values, or - for standard input; later ones win")
	flags.StringArrayVar(&v.Set, "set", nil, "Set values of the chart: KEY=VALUE[,KEY=VALUE...]")
	flags.StringArrayVar(&v.Strings, "set-string", nil, "Like --set, but every value is text")
	flags.StringArrayVar(&v.FromFiles, "set-file", nil, "Set a value to the content of a file: KEY=FILE")
	flags.StringArrayVar(&v.JSON, "set-json", nil, "Set values from JSON: KEY=JSON, or a whole object")
	flags.StringArrayVar(&v.Literals, "set-literal", nil, "Set one value to text, with its commas and backslashes: KEY=TEXT")
	flags.BoolVar(&f.options.SkipCRDs, "skip-crds", false, "Leave out the chart's crds folders")
	flags.BoolVar(&f.options.SkipSchema, "skip-schema-validation", false, "Do not check the values against the chart's values.schema.json")
	flags.BoolVar(&f.options.FetchSchemas, "fetch-schemas", false, "Fetch the URLs to which the chart's values.schema.json refers")
	// Helm's own names for these would be mistaken for the connection flags of the cluster.
	flags.StringVar(&access.Username, "chart-username", "", "User for the chart's repository or registry (default the login in Helm's or Docker's files)")
	flags.StringVar(&f.passwordFile, "chart-password-file", "", "File with that user's password (default the variable THOLE_CHART_PASSWORD)")
	flags.StringVar(&f.caFile, "chart-ca-file", "", "File with more certificate authorities to trust for the chart's server")
	flags.StringVar(&f.certFile, "chart-cert-file", "", "File with a client certificate for the chart's server")
	flags.StringVar(&f.keyFile, "chart-key-file", "", "File with the key of that certificate")
	cmd.Flags().AddFlagSet(flags)
	_ = cmd.MarkFlagFilename("values", "yaml", "yml", "json")
}

// addPreviewFlags is addFlags for a command that has no set.
func (f *chartFlags) addPreviewFlags(cmd *cobra.Command) {
	f.addFlags(cmd, cmd.Flags().String("applyset", "", "Name of the chart's release (default release-name)"))
}

// addClusterFlags adds the flags that stand in for a cluster.
func (f *chartFlags) addClusterFlags(cmd *cobra.Command) {
	cluster := &f.options.Cluster
	cmd.Flags().StringVar(&cluster.KubeVersion, "kube-version", "", "Version of Kubernetes that charts are to see, such as 1.34")
	cmd.Flags().StringSliceVar(&cluster.APIVersions, "api-versions", nil, "More APIs that charts are to see, such as monitoring.coreos.com/v1")
}

func (f *chartFlags) given() bool { return f.named != nil && f.named.Changed }

func (f *chartFlags) check() (err error) {
	if f.flags == nil {
		return nil
	}
	f.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && !f.given() {
			err = usagef("--%s needs --chart", flag.Name)
		}
	})
	// Commas separate files, as for Helm. The flag's own splitting would drop the empty name of an unset variable.
	if len(f.values.Files) > 0 {
		f.values.Files = strings.Split(strings.Join(f.values.Files, ","), ",")
	}
	kubeVersion := f.options.Cluster.KubeVersion
	switch _, invalid := kubeversion.ParseGeneric(kubeVersion); {
	case f.given() && f.source.Chart == "":
		return usagef("--chart cannot be empty")
	// An unset variable in a script must not install the newest version.
	case f.flags.Changed("version") && f.source.Version == "":
		return usagef("--version cannot be empty; '*' stands for the highest")
	case slices.Contains(f.values.Files, ""):
		return usagef("--values cannot be empty")
	case f.passwordFile != "" && f.loader.Access.Username == "":
		return usagef("--chart-password-file needs --chart-username")
	case kubeVersion != "" && invalid != nil:
		return usagef("--kube-version %s is not a version, such as 1.34 or v1.34.3", kubeVersion)
	}
	return err
}

// readAccess reads the files that the flags name for reaching the chart's server.
func (f *chartFlags) readAccess() (err error) {
	access, password := &f.loader.Access, []byte(os.Getenv("THOLE_CHART_PASSWORD"))
	for content, file := range map[*[]byte]string{&access.CA: f.caFile, &access.Certificate: f.certFile, &access.Key: f.keyFile, &password: f.passwordFile} {
		if file != "" && err == nil {
			*content, err = os.ReadFile(file)
		}
	}
	if access.Username != "" {
		access.Password = strings.TrimRight(string(password), "\r\n")
	}
	return err
}

// read returns the chart and the options to render it with, but for the cluster.
func (f *chartFlags) read(ctx context.Context, a *app, decrypter manifest.Decrypter) (_ *chart.Chart, options chart.Options, err error) {
	options, values := f.options, f.values
	options.Release, options.Namespace, options.Decrypter = *f.release, a.config.Namespace, decrypter
	values.Stdin = a.in
	if err := values.Into(ctx, &options); err != nil {
		return nil, options, err
	}
	for _, name := range options.Empty {
		a.notef("note: %s has no values: it is empty", name)
	}
	if err := f.readAccess(); err != nil {
		return nil, options, err
	}
	c, err := f.loader.Load(ctx, f.source)
	return c, options, f.advise(err)
}

// load returns the chart's objects, after the loader has substituted variables in them.
func (f *chartFlags) load(ctx context.Context, a *app, loader manifest.Loader) ([]manifest.Object, error) {
	c, options, err := f.read(ctx, a, loader.Decrypter)
	if err != nil {
		return nil, err
	}
	if f.deploy != nil {
		return f.deploy(ctx, a, c, options, substituting(ctx, loader))
	}
	result, err := f.render(ctx, a, c, options)
	if err != nil {
		return nil, err
	}
	for _, warning := range result.Warnings {
		a.notef("warning: %s", warning)
	}
	return substituting(ctx, loader)(result.Objects)
}

func (f *chartFlags) render(ctx context.Context, a *app, c *chart.Chart, options chart.Options) (*chart.Result, error) {
	if f.offline {
		return c.Render(ctx, options)
	}
	client, err := a.client(ctx)
	if err != nil {
		return nil, err
	}
	if options.Cluster, err = chart.ClusterOf(ctx, client); err != nil {
		return nil, err
	}
	options.Namespace = client.Namespace()
	return c.Render(ctx, options)
}

// forKustomize returns how to render the helmCharts of a kustomization.
func (f *chartFlags) forKustomize(a *app) *kustomize.Charts {
	return &kustomize.Charts{
		Load: f.loader.Load, KubeVersion: f.options.Cluster.KubeVersion, APIVersions: f.options.Cluster.APIVersions,
		Warn: func(warning chart.Warning) { a.notef("warning: %s", warning) },
	}
}

func (f *chartFlags) advise(err error) error {
	switch _, missing := os.Stat(f.source.Chart); {
	case errors.Is(err, chart.ErrAccessDenied):
		return withAdvice(err, "Log in with 'helm registry login', 'docker login' or 'helm repo add', or give --chart-username.")
	case errors.Is(err, http.ErrSchemeMismatch):
		return withAdvice(err, "--plain-http reaches a registry without TLS.")
	case errors.Is(err, fs.ErrNotExist) && missing != nil && f.source.Repository == "" && !strings.Contains(f.source.Chart, "://"):
		return withAdvice(err, "A chart in a repository needs --repo URL, or a REPO/ that 'helm repo add' has named.")
	}
	return err
}

// printNotes prints the chart's NOTES.txt, but not into a document that a program reads.
func (f *chartFlags) printNotes(a *app) {
	switch notes := strings.Trim(f.notes, "\n"); {
	case strings.TrimSpace(notes) == "":
	case a.output != "":
		a.notef("NOTES:\n%s", notes)
	default:
		a.println("NOTES:\n" + notes)
	}
}
