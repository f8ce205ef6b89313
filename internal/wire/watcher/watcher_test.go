package watcher_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/watcher"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

// fixture is a watcher behind a fault proxy, and its sink, which turns each call into a word.
type fixture struct {
	t       *testing.T
	watcher watcher.Watcher
	proxy   *faultproxy.Proxy
	maps    thole.Resource[corev1.ConfigMap]
	words   chan string
}

func (f *fixture) Listing()           { f.words <- "listing" }
func (f *fixture) Item(o scan.Object) { f.words <- o.Name }
func (f *fixture) Listed(string)      { f.words <- "listed" }
func (f *fixture) Advanced(string)    {}
func (f *fixture) Watching()          { f.words <- "watching" }
func (f *fixture) Failed(err error)   { f.words <- "failed:" + string(apierrors.ReasonForError(err)) }
func (f *fixture) Changed(o scan.Object, gone bool) {
	f.words <- map[bool]string{false: "+", true: "-"}[gone] + o.Name
}

func setUp(t *testing.T, names ...string) *fixture {
	t.Helper()
	direct := sandboxtest.Client(t)
	f := &fixture{t: t, proxy: faultproxy.Start(t, sandboxtest.RESTConfig(t)), maps: thole.For[corev1.ConfigMap](direct), words: make(chan string, 1000)}
	c, err := conn.New(conn.Settings{REST: f.proxy.RESTConfig()})
	if err != nil {
		t.Fatal(err)
	}
	f.watcher.Sink, f.watcher.Query = f, watcher.Query{Conn: c, Kind: builtin.V1(builtin.ConfigMap), Namespace: direct.Namespace(), Labels: "watched"}
	for _, name := range names {
		f.create(name)
	}
	return f
}

func (f *fixture) create(name string) {
	f.t.Helper()
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"watched": "yes"}}
	if _, err := f.maps.Create(f.t.Context(), &corev1.ConfigMap{ObjectMeta: meta}); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) run() {
	var running sync.WaitGroup
	running.Go(func() { f.watcher.Run(f.t.Context()) })
	f.t.Cleanup(running.Wait)
}

// expect reads the next words. A list may begin twice, on a server that has no streaming lists.
func (f *fixture) expect(want string) {
	f.t.Helper()
	for got := ""; got != want; {
		select {
		case word := <-f.words:
			if word != "listing" || !strings.HasSuffix(got, word) {
				got = strings.TrimSpace(got + " " + word)
			}
		case <-time.After(time.Minute):
			f.t.Fatalf("got only %q, want %q", got, want)
		}
		if !strings.HasPrefix(want, got) {
			f.t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func streaming(r faultproxy.Request) bool { return r.Query.Has("sendInitialEvents") }

func TestEveryFormatListsAndThenFollows(t *testing.T) {
	for _, format := range []codec.Format{codec.AsJSON, codec.AsProtobuf, codec.AsMetadata, codec.AsTable} {
		t.Run(fmt.Sprint(format), func(t *testing.T) {
			f := setUp(t, "a")
			f.watcher.Format = format
			f.run()
			f.expect("listing a listed watching")
			f.create("b")
			if err := f.maps.Delete(t.Context(), "a"); err != nil {
				t.Fatal(err)
			}
			f.expect("+b -a")
		})
	}
}

func TestAnEndedWatchResumesAndAnExpiredOneListsAgain(t *testing.T) {
	f := setUp(t, "a")
	f.run()
	f.expect("listing a listed watching")
	f.proxy.EndOpen(faultproxy.Watches)
	f.expect("watching")
	f.proxy.ExpireOpen(faultproxy.Watches)
	f.expect("listing a listed watching")
	f.watcher.Relist()
	f.expect("listing a listed watching")
}

func TestPagesReplaceARefusedStreamingListAndStartOverWhenTheyExpire(t *testing.T) {
	f := setUp(t, "a", "b", "c")
	f.watcher.PageSize = 1
	f.proxy.Inject(faultproxy.Refuse(http.StatusUnprocessableEntity, 0), streaming)
	f.proxy.Inject(faultproxy.Expire(), func(r faultproxy.Request) bool { return r.Query.Has("continue") }, faultproxy.Nth(2))
	f.run()
	f.expect("listing a b listing a b c listed watching")
	f.watcher.Relist()
	f.expect("listing a b c listed watching")
	if got := f.proxy.Count(streaming); got != 1 {
		t.Errorf("asked for %d streaming lists, though the first was refused", got)
	}
}

func TestARefusalIsReportedAndTriedAgain(t *testing.T) {
	f := setUp(t, "a")
	f.proxy.Inject(faultproxy.Refuse(http.StatusForbidden, 0), faultproxy.First(2))
	f.run()
	f.expect("listing failed:Forbidden listing failed:Forbidden listing a listed watching")
}

// The server ends a watch so at a change that it cannot convert or decrypt, and would again after each resumption.
func TestAWatchThatEndsWithAnErrorEventListsAgain(t *testing.T) {
	f := setUp(t, "a")
	config := f.proxy.RESTConfig()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(r *http.Request) (*http.Response, error) {
			reply, err := next.RoundTrip(r)
			if err == nil && r.URL.Query().Has("resourceVersion") {
				event := `{"type":"ERROR","object":{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"InternalError","code":500}}`
				_ = reply.Body.Close()
				reply.Body = io.NopCloser(strings.NewReader(event))
			}
			return reply, err
		})
	})
	f.watcher.Conn, f.watcher.NoBookmarks = testkit.Must(conn.New(conn.Settings{REST: config})), true
	f.run()
	f.expect("listing a listed watching failed:InternalError listing a listed")
}

func TestAWatchThatHasWorkedEndsOnlyOnALastingRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var judge watcher.Judge
		expect := func(when string, err error, wantReport, wantFinal bool) {
			t.Helper()
			if report, final := judge.Verdict(err); report != wantReport || final != wantFinal {
				t.Errorf("%s: got report=%t final=%t", when, report, final)
			}
		}
		expect("an outage", conn.ErrUnreachable, true, false)
		expect("refused from the start", conn.ErrUnauthorized, true, true)
		judge.Worked()
		expect("refused after working", conn.ErrUnauthorized, false, false)
		time.Sleep(2 * time.Second)
		expect("an outage between refusals", conn.ErrUnreachable, true, false)
		time.Sleep(2 * time.Second)
		expect("refused anew", conn.ErrUnauthorized, false, false)
		time.Sleep(3 * time.Second)
		expect("still refused", conn.ErrUnauthorized, true, true)
	})
}
