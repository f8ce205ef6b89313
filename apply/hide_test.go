package apply_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

func TestDecryptedValuesAreHiddenInWarningsAndStandInsAreRefused(t *testing.T) {
	t.Parallel()
	var warnings string
	c := testkit.Must(thole.Connect(thole.Config{Kubeconfig: sandboxtest.Kubeconfig(t), Warn: func(w thole.Warning) { warnings += w.Text }}))
	// The server warns of a fraction of a byte, and quotes it.
	run := func(value string) (*apply.Result, error) {
		objects := testkit.Must(manifest.Load([]byte("apiVersion: v1\nkind: PodTemplate\nmetadata: {name: a}\n" +
			"template: {spec: {containers: [{name: a, image: a, resources: {limits: {memory: " + value + "}}}]}}")))
		manifest.NoteDecrypted(objects, []string{value})
		return apply.Run(t.Context(), c, objects, apply.Options{})
	}
	_, err := run(decrypted.StandIn)
	testkit.Equal(t, "refused", strings.Contains(fmt.Sprint(err), "stand-ins for values that no key could decrypt"), true)

	result, err := run("271828m")
	testkit.Check(t, err)
	if shown := warnings + fmt.Sprint(result.Changes[0].Object()); strings.Contains(shown, "271828") || !strings.Contains(warnings, `"(hidden)"`) {
		t.Errorf("shown: %s", shown)
	}
}
