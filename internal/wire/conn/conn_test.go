package conn_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

var (
	configMaps = builtin.V1(builtin.ConfigMap)
	namespaces = builtin.V1(builtin.Namespace)
	// nowhere is for tests that send nothing.
	nowhere = &rest.Config{Host: "https://127.0.0.1:1/prefix/"}
)

func connect(t *testing.T, settings conn.Settings) *conn.Conn {
	t.Helper()
	c, err := conn.New(settings)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestURLs(t *testing.T) {
	c := connect(t, conn.Settings{REST: nowhere})
	deployments, body := builtin.V1(builtin.Deployment), []byte("{}")
	for want, r := range map[string]conn.Request{
		"/api/v1/configmaps":                                  {Verb: conn.List, Kind: configMaps},
		"/api/v1/namespaces/n/configmaps?watch=true":          {Verb: conn.Watch, Kind: configMaps, Namespace: "n"},
		"/api/v1/namespaces/a":                                {Verb: conn.Delete, Kind: namespaces, Namespace: "ignored", Name: "a", Body: body},
		"/api/v1/namespaces/n/configmaps?fieldManager=thole":  {Verb: conn.Create, Kind: configMaps, Namespace: "n", Name: "a", Body: body},
		"/apis/apps/v1/namespaces/n/deployments/a%3Fb/scale":  {Verb: conn.Get, Kind: deployments, Namespace: "n", Name: "a?b", Subresource: "scale"},
		"/api/v1/namespaces/n/configmaps/a?fieldManager=mine": {Verb: conn.Apply, Kind: configMaps, Namespace: "n", Name: "a", Body: body, Query: url.Values{"fieldManager": {"mine"}}},
	} {
		if got := c.URL(r).RequestURI(); got != "/prefix"+want {
			t.Errorf("got %s, want /prefix%s", got, want)
		}
	}
}

func TestWhatIsRefusedBeforeItIsSent(t *testing.T) {
	c := connect(t, conn.Settings{REST: nowhere, AllowNamespaces: []string{"n"}})
	for want, r := range map[string]conn.Request{
		"no name given":                         {Verb: conn.Delete, Kind: configMaps, Namespace: "n"},
		"no namespace given":                    {Verb: conn.DeleteCollection, Kind: configMaps},
		`the name ".."`:                         {Verb: conn.Get, Kind: configMaps, Namespace: "n", Name: ".."},
		`namespace "other" is not on it`:        {Verb: conn.Get, Kind: configMaps, Namespace: "other", Name: "a"},
		"the request covers all namespaces":     {Verb: conn.Watch, Kind: configMaps},
		"cluster-scoped writes are not allowed": {Verb: conn.Delete, Kind: namespaces, Name: "n"},
	} {
		if err := c.Permit(r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for _, r := range []conn.Request{{Verb: conn.List, Kind: namespaces}, {Verb: conn.Create, Kind: configMaps, Namespace: "n"}} {
		if err := c.Permit(r); err != nil {
			t.Error(err)
		}
	}
}

func TestObserversLearnWhetherAWriteMayHaveHappened(t *testing.T) {
	proxy, namespace := faultproxy.Start(t, sandboxtest.RESTConfig(t)), sandboxtest.Namespace(t)
	c := connect(t, conn.Settings{REST: proxy.RESTConfig()})
	var told []string
	stop := c.Observe(func(_ context.Context, o conn.Outcome) {
		told = append(told, fmt.Sprintf("%s failed=%t unknown=%t", o.Request.Name, o.Err != nil, o.Unknown))
	})
	write := func(verb conn.Verb, name string, query url.Values) error {
		body := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q}}`, name)
		_, err := c.Do(t.Context(), conn.Request{Verb: verb, Kind: configMaps, Namespace: namespace, Name: name, Query: query, Body: body})
		return err
	}
	_ = write(conn.Create, "plain", nil)
	_ = write(conn.Create, "plain", nil)
	_ = write(conn.Create, "dry", url.Values{"dryRun": {"All"}})
	proxy.Inject(faultproxy.LoseReply(), faultproxy.First(2))
	if err := write(conn.Create, "not-repeated", nil); !errors.Is(err, conn.ErrUnreachable) {
		t.Errorf("a create whose reply was lost gave %v", err)
	}
	_ = write(conn.Apply, "repeated", nil)
	stop()
	_ = write(conn.Create, "unobserved", nil)
	want := "plain failed=false unknown=false, plain failed=true unknown=false, not-repeated failed=true unknown=true, repeated failed=false unknown=true"
	if got := strings.Join(told, ", "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestTheSenderHearsOfEachThrottling(t *testing.T) {
	proxy := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	proxy.Inject(faultproxy.Refuse(http.StatusTooManyRequests, 0), faultproxy.First(2))
	throttled := 0
	_, err := connect(t, conn.Settings{REST: proxy.RESTConfig()}).Do(t.Context(), conn.Request{Verb: conn.List, Kind: namespaces, Throttled: func() { throttled++ }})
	if err != nil || throttled != 2 {
		t.Errorf("got %v after %d reports", err, throttled)
	}
}

func TestOnlySoManyRepliesGetAConnectionOfTheirOwn(t *testing.T) {
	c := connect(t, conn.Settings{REST: sandboxtest.RESTConfig(t)})
	open := func(trickles bool, wantHTTP int) *http.Response {
		t.Helper()
		reply, err := c.Stream(t.Context(), conn.Request{Verb: conn.Watch, Kind: namespaces, Trickles: trickles})
		if err != nil || reply.ProtoMajor != wantHTTP {
			t.Fatalf("got %+v and %v, want HTTP/%d", reply, err, wantHTTP)
		}
		return reply
	}
	open(false, 2)
	var last *http.Response
	for range 32 {
		last = open(true, 1)
	}
	open(true, 2)
	_ = last.Body.Close()
	open(true, 1)
}
