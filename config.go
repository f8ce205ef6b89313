package thole

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"
	"k8s.io/apimachinery/pkg/util/validation"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // Kubeconfigs name it as an auth-provider.
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/thole-dev/thole/internal/wire/conn"
)

// Config says which cluster to use and how. The zero value finds one as kubectl
// does: the files in KUBECONFIG, else ~/.kube/config, else the pod's own account.
type Config struct {
	// Kubeconfig names the one file to use.
	Kubeconfig string
	// Context replaces the kubeconfig's current context.
	Context string
	// Namespace replaces the default namespace of the context or the pod.
	Namespace string
	// Overrides changes single settings of the kubeconfig, as kubectl's flags do.
	Overrides *clientcmd.ConfigOverrides
	// REST is used instead of any kubeconfig. Requests are rate-limited only if
	// it has a QPS or a RateLimiter. Its Timeout, by default two minutes, bounds
	// each request, and the start of each stream.
	REST *rest.Config

	// AllowNamespaces, if not empty, confines the client and everything built on
	// it. Requests for other namespaces fail with [ErrNotAllowed], and reads of
	// all namespaces cover just these. Cluster-scoped objects can still be read.
	AllowNamespaces []string
	// AllowClusterWrites permits writes to cluster-scoped objects despite AllowNamespaces.
	AllowClusterWrites bool

	// FieldManager is who the server records as a field's writer; "thole" by default.
	FieldManager string
	// UserAgent replaces client-go's, which is the program's name.
	UserAgent string

	// CacheDir keeps each server's list of kinds on disk, for up to six hours.
	CacheDir string
	// KindsMaxAge reloads the list of kinds whenever it is needed and older than
	// this. Without it, the list is reloaded when a name is not on it.
	KindsMaxAge time.Duration

	// Warn receives warnings, from any goroutine. Without it they go to Logger.
	Warn func(Warning)
	// Logger receives what the client has to say. Without one, only the failures of controllers
	// and of [Client.RecordEvent] are logged, on slog's default logger.
	Logger *slog.Logger
	// TracerProvider, if set, gets a span for each request, apply and wait.
	TracerProvider trace.TracerProvider
}

// Warning is a remark by the server, such as that an API is deprecated, or by
// the client, such as that it skipped a namespace.
type Warning struct {
	Text string
	// Kind, Namespace and Name say what the request was for, where known.
	Kind, Namespace, Name string
}

// Connect returns a client, and sends no request. If it finds no configuration
// at all, the error is [ErrNoConfig].
func Connect(config Config) (*Client, error) {
	for _, name := range config.AllowNamespaces {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return nil, fmt.Errorf("the allow-list holds %q, which is no namespace's name", name)
		}
	}
	config, err := config.loaded()
	if err != nil {
		return nil, err
	}
	config.REST.UserAgent = cmp.Or(config.UserAgent, config.REST.UserAgent, rest.DefaultKubernetesUserAgent())
	settings := conn.Settings{
		REST: config.REST, Context: config.Context, Namespace: cmp.Or(config.Namespace, "default"),
		AllowNamespaces: config.AllowNamespaces, AllowClusterWrites: config.AllowClusterWrites,
		FieldManager: config.FieldManager, CacheDir: config.CacheDir, KindsMaxAge: config.KindsMaxAge,
		Logger: config.Logger, TracerProvider: config.TracerProvider,
	}
	if config.Warn != nil {
		settings.Warn = func(w conn.Warning) { config.Warn(Warning(w)) }
	}
	c, err := conn.New(settings)
	return (*Client)(c), err
}

// loaded returns the configuration with a REST of its own, and the kubeconfig's context and namespace.
func (config Config) loaded() (Config, error) {
	if config.REST != nil {
		config.REST, config.Context = rest.CopyConfig(config.REST), ""
		return config, nil
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = config.Kubeconfig
	rules.MigrationRules = nil // They write to the home folder.
	rules.WarnIfAllMissing = false
	overrides := *cmp.Or(config.Overrides, &clientcmd.ConfigOverrides{})
	overrides.CurrentContext = cmp.Or(config.Context, overrides.CurrentContext)
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &overrides)

	restConfig, err := loader.ClientConfig()
	files := strings.Join(rules.GetLoadingPrecedence(), ", ")
	switch {
	case clientcmd.IsEmptyConfig(err):
		return config, fmt.Errorf("%w: no current context in %s, and this is not a pod", ErrNoConfig, files)
	case os.IsNotExist(err) && config.Kubeconfig != "":
		return config, fmt.Errorf("%w: %w", ErrNoConfig, err)
	case err != nil:
		return config, fmt.Errorf("kubeconfig %s: %w", files, err)
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return config, fmt.Errorf("kubeconfig %s: %w", files, err)
	}
	// client-go drops these overrides when it falls back to the pod's account,
	// and a dropped --as would act with more rights than were asked for.
	if as := overrides.AuthInfo; as.Impersonate != "" {
		restConfig.Impersonate = rest.ImpersonationConfig{UserName: as.Impersonate, UID: as.ImpersonateUID, Groups: as.ImpersonateGroups, Extra: as.ImpersonateUserExtra}
	}
	if overrides.Timeout != "" && restConfig.Timeout == 0 {
		restConfig.Timeout, err = clientcmd.ParseTimeout(overrides.Timeout)
	}
	raw, _ := loader.RawConfig() // It has loaded twice by now.
	config.REST, config.Context = restConfig, cmp.Or(overrides.CurrentContext, raw.CurrentContext)
	config.Namespace = cmp.Or(config.Namespace, overrides.Context.Namespace, namespace)
	return config, err
}

// InCluster reports whether this process runs in a pod that has a service
// account's token, which [Connect] uses when it finds no kubeconfig.
func InCluster() bool {
	_, err := rest.InClusterConfig()
	return err == nil
}
