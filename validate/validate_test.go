package validate_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/faultproxy"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
	"github.com/thole-dev/thole/validate"
)

func TestMain(m *testing.M) {
	sandboxtest.Main(m, sandboxtest.SkipIfShort(), sandboxtest.APIServerOnly())
}

// faults validates as a user who has no rights, and fails the test on any write.
func faults(t *testing.T, input any) []validate.Fault {
	t.Helper()
	objects, err := manifest.Load(input)
	if err != nil {
		t.Fatal(err)
	}
	p := faultproxy.Start(t, sandboxtest.RESTConfig(t))
	config := p.RESTConfig()
	config.Impersonate = rest.ImpersonationConfig{UserName: "nobody"}
	c, err := thole.Connect(thole.Config{REST: config})
	if err != nil {
		t.Fatal(err)
	}
	found, err := validate.Objects(t.Context(), c, objects)
	if err != nil {
		t.Fatal(err)
	}
	if sent := p.Requests(faultproxy.Not(faultproxy.Reads)); len(sent) > 0 {
		t.Errorf("more than reads were sent: %v", sent)
	}
	return found
}

// In the file, a comment that starts with "!" gives the field and message expected on its line.
func TestEveryFaultIsFoundOnItsLine(t *testing.T) {
	const file = "testdata/faults.yaml"
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	var want, got strings.Builder
	for i, line := range strings.Split(string(text), "\n") {
		if _, fault, ok := strings.Cut(line, "#! "); ok {
			fmt.Fprintf(&want, "%s:%d %s\n", file, i+1, fault)
		}
	}
	for _, f := range faults(t, file) {
		fmt.Fprintf(&got, "%s %s: %s\n", f.Source, f.Field, f.Message)
	}
	if got.String() != want.String() {
		t.Errorf("got:\n%s\nwant:\n%s", &got, &want)
	}
}

func TestRealProjectsHaveNoFaults(t *testing.T) {
	corpus := testkit.Corpus(t)
	for _, project := range []string{"kube-prometheus-0.18", "gateway-api", "ingress-nginx", "online-boutique"} {
		for _, fault := range faults(t, filepath.Join(corpus, project)) {
			t.Error(fault)
		}
	}
}
