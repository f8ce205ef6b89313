package interop

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/thole-dev/thole"
)

// BindFlags adds kubectl's connection flags to a flag set, and
// --allow-namespace and --allow-cluster-writes. Parsing fills in config, whose
// present values are the defaults.
func BindFlags(flags *pflag.FlagSet, config *thole.Config) {
	if config.Overrides == nil {
		config.Overrides = &clientcmd.ConfigOverrides{}
	}
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.CurrentContext.LongName, names.ContextOverrideFlags.Namespace.LongName = "", ""
	names.Timeout.Description = "How long one request may take, such as 30s; 0 means two minutes"
	given := *config.Overrides
	clientcmd.BindOverrideFlags(config.Overrides, flags, names)
	*config.Overrides = given // Binding wrote the flags' own defaults.

	flags.Var(extras{&config.Overrides.AuthInfo.ImpersonateUserExtra}, "as-user-extra", "Extra `KEY=VALUE` of the user to impersonate; may be repeated")
	flags.StringVar(&config.Kubeconfig, "kubeconfig", config.Kubeconfig, "The kubeconfig file to use")
	flags.StringVar(&config.Context, "context", config.Context, "The kubeconfig context to use")
	flags.StringVarP(&config.Namespace, "namespace", "n", config.Namespace, "The namespace to work in")
	flags.StringVar(&config.CacheDir, "cache-dir", config.CacheDir, "A folder in which to keep the server's list of kinds")
	flags.Var(allowList{&config.AllowNamespaces, new(bool)}, "allow-namespace", "Touch only these `namespaces`; may be repeated")
	flags.BoolVar(&config.AllowClusterWrites, "allow-cluster-writes", config.AllowClusterWrites, "Permit cluster-scoped writes despite --allow-namespace")
}

// allowList refuses an empty value, with which an unset shell variable would lift the restriction.
type allowList struct {
	names *[]string
	given *bool
}

func (a allowList) Type() string   { return "strings" }
func (a allowList) String() string { return strings.Join(*a.names, ",") }

func (a allowList) Set(text string) error {
	if text == "" {
		return errors.New("no namespace given")
	}
	if !*a.given {
		*a.names, *a.given = nil, true
	}
	*a.names = append(*a.names, strings.Split(text, ",")...)
	return nil
}

type extras struct{ values *map[string][]string }

func (e extras) Type() string   { return "stringArray" }
func (e extras) String() string { return "" }

func (e extras) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok {
		return errors.New("expected KEY=VALUE")
	}
	if *e.values == nil {
		*e.values = map[string][]string{}
	}
	(*e.values)[key] = append((*e.values)[key], value)
	return nil
}
