package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/sopstest"
)

func TestNoKeyServiceIsAskedOffline(t *testing.T) {
	h := newKeyHolder(t)
	var asked atomic.Int32
	vault := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		var body map[string]string
		_ = json.NewDecoder(r.Body).Decode(&body) // Without a body the reply is of no use, and the test fails.
		_ = json.NewEncoder(w).Encode(map[string]any{"data": map[string]string{"ciphertext": body["plaintext"], "plaintext": body["ciphertext"]}})
	}))
	defer vault.Close()
	kustomization := func(name, more string) string {
		return "---\n{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: " + name + "}, " +
			"spec: {path: web, sourceRef: {kind: GitRepository, name: flux-system}, decryption: {provider: sops, " + more + "}}}\n"
	}
	writeFiles(t, h.dir, map[string]string{
		"cluster/apps.yaml": kustomization("ambient", "") + kustomization("own", "secretRef: {name: keys}") +
			"---\n{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {sops.vault-token: any}}\n",
		"web/db.yaml": sopstest.Run(t, []string{"VAULT_TOKEN=any"}, "db.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {password: hunter2}\n",
			"encrypt", "--encrypted-regex=^password$", "--hc-vault-transit="+vault.URL+"/v1/sops/keys/shop"),
	})
	asked.Store(0)
	h.hides(0, "render --apps -f . --path cluster --offline", "their values are made up")
	validate := newProcess(t, h.kubeconfig, "", "thole", "validate", "-f", filepath.Join(h.dir, "web"), "--offline")
	validate.Env = append(validate.Env, "VAULT_TOKEN=any")
	testkit.Equal(t, "the exit code of validate", validate.exitCode(t), 0)
	testkit.Equal(t, "requests offline", asked.Load(), 0)
	h.shows("render --apps -f . --path cluster --app own --strict", "1 expanded")
	testkit.Equal(t, "requests otherwise", asked.Load() > 0, true)
}
