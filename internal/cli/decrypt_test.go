package cli

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/registrytest"
	"github.com/thole-dev/thole/internal/testkit/sopstest"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

// keyHolder runs commands in a folder and a namespace of its own. Each decrypted value starts with "hunter".
type keyHolder struct {
	t               *testing.T
	key             sopstest.Key
	dir, kubeconfig string
	withoutKey      bool
}

func newKeyHolder(t *testing.T) *keyHolder {
	t.Parallel()
	return &keyHolder{t: t, key: sopstest.NewKey(), dir: t.TempDir(), kubeconfig: sandboxtest.Kubeconfig(t)}
}

// run returns all that a command prints.
func (h *keyHolder) run(wantCode int, line string) string {
	h.t.Helper()
	p := newProcess(h.t, h.kubeconfig, "", append([]string{"thole"}, strings.Fields(line)...)...)
	if p.Dir = h.dir; !h.withoutKey {
		p.Env = append(p.Env, "SOPS_AGE_KEY="+h.key.Identity)
	}
	code := p.exitCode(h.t)
	printed := p.stdout.String() + p.stderr.String()
	if code != wantCode {
		h.t.Fatalf("%s: exit code %d, want %d\n%s", line, code, wantCode, printed)
	}
	return printed
}

// hides checks that a command prints the wanted text, and no decrypted value, plain or in base64.
func (h *keyHolder) hides(wantCode int, line, want string) {
	h.t.Helper()
	if printed := h.run(wantCode, line); strings.Contains(printed, "hunter") || strings.Contains(printed, "aHVudGVy") || !strings.Contains(printed, want) {
		h.t.Errorf("%s: want %q and no decrypted value in:\n%s", line, want, printed)
	}
}

func (h *keyHolder) shows(line, want string) {
	h.t.Helper()
	if printed := h.run(0, line); !strings.Contains(printed, want) {
		h.t.Errorf("%s: want %q in:\n%s", line, want, printed)
	}
}

func (h *keyHolder) encrypt(name, text string) string {
	return h.key.Encrypt(h.t, name, text, "--encrypted-regex=(?i)^(password|token|clusterIP)$")
}

const encryptedPair = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: %s}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {%s}\n"

func TestDecryptedValuesReachTheClusterAndNoOutput(t *testing.T) {
	h := newKeyHolder(t)
	writeFiles(t, h.dir, map[string]string{
		"one.yaml":  h.encrypt("a.yaml", fmt.Sprintf(encryptedPair, "hunter1", "open: one, password: hunter2, token: hunter3")),
		"two.yaml":  h.encrypt("a.yaml", fmt.Sprintf(encryptedPair, "hunter4", "open: two, password: hunter5")),
		"none.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}",
		"bad.yaml":  h.encrypt("a.yaml", "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {clusterIP: hunter6, ports: [{port: 80}]}"),
		"typed.yaml": h.key.Encrypt(t, "a.yaml", "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {type: hunter7, ports: [{port: 80}]}",
			"--encrypted-regex=^type$"),
	})
	h.withoutKey = true
	h.hides(1, "apply -f none.yaml -f one.yaml", "one.yaml:1: encrypted with SOPS, and no key can decrypt it: age key "+h.key.Recipient)
	h.hides(1, "get configmap other", "not found")
	h.hides(0, "validate --offline -f one.yaml -f bad.yaml", "objects checked: 2, faults: 0, not checked: 1")
	h.hides(1, "validate --offline --strict -f one.yaml", "no key can decrypt it")
	h.withoutKey = false

	h.hides(0, "render -f one.yaml", "open: one")
	h.hides(0, "render -f one.yaml -o json", "(hidden)")
	h.shows("render -f one.yaml --show-secrets", "password: hunter1")
	h.hides(1, "diff -f one.yaml", "+  password: (hidden)")
	h.hides(0, "apply -f one.yaml --applyset s -o json", "created")
	h.shows("get configmap settings -o yaml", "token: hunter3")
	h.shows("get secret db -o yaml", base64.StdEncoding.EncodeToString([]byte("hunter1")))
	testkit.Equal(t, "the Secret is noted", strings.Contains(h.run(0, "get secret db -o yaml"), "thole.dev/decrypted"), false)
	h.hides(0, "diff -f one.yaml --applyset s", "")
	// The key that leaves the file, and the object that leaves the set, are hidden by the note in the cluster.
	for _, format := range []string{"", "-o json", "-o markdown"} {
		h.hides(1, "diff -f two.yaml --applyset s "+format, "(hidden: new value)")
		h.hides(1, "diff -f none.yaml --applyset s --prune "+format, "settings")
	}
	h.hides(1, "apply -f bad.yaml", `Invalid value: "(hidden)"`)
	h.hides(1, "validate -f typed.yaml", "spec.type")
	h.hides(1, "validate --offline -f typed.yaml", "spec.type")
}

func TestKustomizationsAndChartValuesAreDecrypted(t *testing.T) {
	h := newKeyHolder(t)
	writeFiles(t, h.dir, map[string]string{
		"k/kustomization.yaml": "secretGenerator: [{name: db, envs: [db.env]}]",
		"k/db.env":             h.encrypt("db.env", "PASSWORD=hunter1\n"),
		"chart/Chart.yaml":     "apiVersion: v2\nname: shop\nversion: 1.0.0",
		"chart/templates/a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: shop}\n" +
			"data: {open: '${OPEN}', url: 'db://ann:{{ .Values.password }}@db', encoded: {{ b64enc .Values.password }} }",
		"chart/templates/b.yaml": `{{ if .Values.fail }}{{ fail (printf "%d %s" (int .Values.token) (printf "ann:%s" .Values.password | b64enc)) }}{{ end }}`,
		"values.yaml":            h.encrypt("values.yaml", "password: hunter2\ntoken: 48151623"),
	})
	h.hides(0, "render -k k", "PASSWORD: (hidden)")
	h.shows("render -k k --show-secrets", "PASSWORD: aHVudGVyMQ==")
	const chart = " --chart chart --values values.yaml --applyset shop --var OPEN=text"
	h.hides(0, "render"+chart, "open: text")
	h.hides(1, "render --set fail=true"+chart, "(the value of token) YW5uOm(hidden)")
	h.hides(1, "diff"+chart, "url: (hidden)")
	h.hides(0, "apply"+chart, "created")
	h.shows("get configmap shop -o yaml", "url: db://ann:hunter2@db")
}

func TestAnArtifactIsDecryptedWithFluxsSecretAndSubstituted(t *testing.T) {
	h, registry := newKeyHolder(t), registrytest.Start(t)
	push := func(tag, password string) string {
		return registry.PushArtifact(t, "shop:"+tag, map[string]string{
			"prod/kustomization.yaml": "resources: [a.yaml]",
			"prod/a.yaml":             h.encrypt("a.yaml", fmt.Sprintf(encryptedPair, "hunter1", "size: '${SIZE}', password: "+password)),
		})
	}
	push("v1", "hunter2")
	digest := push("v2", "hunter3")
	writeFiles(t, h.dir, map[string]string{"keys.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: keys}\nstringData: {age.agekey: " + h.key.Identity + "}"})
	url := " -f oci://" + registry.Host + "/shop"

	h.hides(1, "render"+url+":v1//prod --var OTHER=1", "shop:v1/prod/a.yaml:")
	h.hides(1, "render"+url+":v1//prod --var OTHER=1", "ConfigMap settings: data.size: the variable SIZE is not defined\nDefine it with --var")
	h.hides(0, "render"+url+":v1//prod", "size: ${SIZE}")
	// The key in the environment does not stand in for the Secret.
	h.hides(1, "apply"+url+":v1//prod --decryption-secret keys", `"keys" not found`)
	h.run(0, "apply -f keys.yaml")
	h.withoutKey = true
	h.hides(0, "apply"+url+":v1//prod --decryption-secret keys --var SIZE=1 --applyset s", "created")
	h.shows("get configmap settings -o yaml", "password: hunter2\n  size: \"1\"")
	h.hides(1, "sync --once --applyset s --path prod"+url+":v2", "no key can decrypt it")
	h.hides(0, "sync --once --applyset s --path prod"+url+":v2 --decryption-secret keys --var SIZE=2", digest)
	h.shows("get configmap settings -o yaml", "password: hunter3\n  size: \"2\"")
}
