package controllerruntime_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/interop/controllerruntime"
)

// warnings notes which handler was told what.
type warnings struct {
	mu   sync.Mutex
	told []string
}

type warningHandler struct {
	*warnings
	name string
}

func (h warningHandler) HandleWarningHeader(code int, agent, text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.told = append(h.told, fmt.Sprintln(h.name, code, agent, text))
}

func (h warningHandler) HandleWarningHeaderWithContext(_ context.Context, code int, agent, text string) {
	h.HandleWarningHeader(code, agent, text)
}

// It is not parallel, since it sets client-go's default handler.
func TestWarningsGoWhereTheyGoWithoutTheAdapter(t *testing.T) {
	f := setUp(t)
	for name, install := range map[string]func(*rest.Config, warningHandler){
		"default":              func(_ *rest.Config, h warningHandler) { rest.SetDefaultWarningHandler(h) },
		"default with context": func(_ *rest.Config, h warningHandler) { rest.SetDefaultWarningHandlerWithContext(h) },
		"own":                  func(c *rest.Config, h warningHandler) { c.WarningHandler = h },
		"own with context":     func(c *rest.Config, h warningHandler) { c.WarningHandlerWithContext = h },
	} {
		told := func(options ctrl.Options) string {
			all, config := new(warnings), f.proxy.RESTConfig()
			rest.SetDefaultWarningHandler(warningHandler{all, "another"})
			defer rest.SetDefaultWarningHandler(rest.WarningLogger{})
			install(config, warningHandler{all, name})
			mgr := testkit.Must(ctrl.NewManager(config, options))
			stop := f.start(mgr)
			f.check(mgr.GetCache().List(t.Context(), &corev1.EndpointsList{})) // The server warns of this kind.
			stop()
			return strings.Join(slices.Compact(all.told), "")
		}
		want := told(f.options(cache.Options{}))
		if !strings.HasPrefix(want, name+" 299 - v1 Endpoints is deprecated") {
			t.Fatalf("%s: without the adapter, the handlers were told %q", name, want)
		}
		testkit.Equal(t, name, told(controllerruntime.Configure(f.options(cache.Options{}))), want)
	}
}
