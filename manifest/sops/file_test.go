package sops_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/sopstest"
	"github.com/thole-dev/thole/manifest/sops"
)

var key = sopstest.NewKey()

// given returns the test's key, with the check of checksums on.
func given() *sops.Keys {
	keys := testkit.Must(sops.FromSecret(key.Secret()))
	keys.IgnoreMAC = false
	return keys
}

const settings = `# About the file.
name: shop # on a line
pin: "0012"
port: 5432
ratio: 1.50
on: true
word: "yes"
nothing:
empty: ""
since: 2024-01-02T03:04:05Z
plain_unencrypted: [1, 2.5, false, text, 2024-01-02]
db:
  # Before a key.
  password: "hunter2: #é\t<&>"
  certificate: |
    first line
      second line
  hosts:
    # In a list.
    - a
    # Between items.
    - {name: b, ports: [1, 2], none: {}}
  # At the end of a map.
last: x
# At the end of the file.
`

var files = map[string]string{
	"settings.yaml":     settings,
	"two.yaml":          "a: hunter2\n---\n# The second.\nb: [2]\n",
	"settings.json":     `{"z": "hunter2 <&>\u00e9/", "a": [1, 2.5, 9007199254740993, true, null, {"b": ""}, [], {}], "n_unencrypted": 1e3}`,
	"data.json":         `{"data": "hunter2"}`,
	"settings.env":      "# A comment.\nPASSWORD=hunter2=x\\ny\nEMPTY=\n\nOPEN_unencrypted=\"a b\"\n",
	"settings.ini":      "top = 1\n; About the section.\n[db]\n; About the key.\npassword = hunter2\nhost = a;b\n[other]\nx = y\n",
	"certificate.p12":   "hunter2\x00\xff\r\n",
	"settings.yaml.enc": "a: hunter2\n",
}

func TestAFileIsDecryptedAsSOPSDoesIt(t *testing.T) {
	t.Parallel()
	for name, text := range files {
		for _, flags := range [][]string{nil, {"--encrypted-regex=^(password|PASSWORD|a|z|data)$"}} {
			t.Run(fmt.Sprint(name, flags), func(t *testing.T) {
				t.Parallel()
				encrypted := key.Encrypt(t, name, text, flags...)
				want := key.Decrypt(t, name, encrypted)
				for form, content := range map[string]string{"as written": encrypted, "saved on Windows": "\ufeff" + strings.ReplaceAll(encrypted, "\n", "\r\n")} {
					plain, values, err := given().DecryptFile(t.Context(), name, []byte(content))
					testkit.Check(t, err)
					testkit.Equal(t, form, string(plain), want)
					testkit.Equal(t, "the value is among those decrypted", slices.ContainsFunc(values, func(v string) bool { return strings.Contains(v, "hunter2") }), true)
				}
			})
		}
	}
}

func TestAFileThatIsNotEncryptedIsLeftAlone(t *testing.T) {
	t.Parallel()
	quoted := "note: |\n  " + strings.ReplaceAll(key.Encrypt(t, "a.yaml", "a: b"), "\n", "\n  ")
	for _, text := range []string{"", "a:   b\r\n", "sops: {version: 3}", "\x00\xff", quoted} {
		plain, values, err := new(sops.Keys).DecryptFile(t.Context(), "a.yaml", []byte(text))
		testkit.Check(t, err)
		testkit.Equal(t, "content", string(plain), text)
		testkit.Equal(t, "values", len(values), 0)
	}
}

func TestSpacesThatAnEditorAddsToAnEnvFileChangeNothing(t *testing.T) {
	t.Parallel()
	text := strings.ReplaceAll(key.Encrypt(t, "a.env", "A=hunter2\n"), "\n", "  \n \n")
	plain, _, err := given().DecryptFile(t.Context(), "a.env", []byte(text))
	testkit.Check(t, err)
	testkit.Equal(t, "content", string(plain), "A=hunter2\n")
}

func withConfig(t *testing.T, config string) string {
	path := filepath.Join(t.TempDir(), "sops.yaml")
	testkit.Check(t, os.WriteFile(path, []byte("creation_rules: ["+config+"]"), 0o600))
	return sopstest.Run(t, nil, "a.yaml", "open: one\npassword: hunter2\n", "--config="+path, "encrypt")
}

func TestAChangeThatSOPSDidNotMakeIsFound(t *testing.T) {
	t.Parallel()
	rule := fmt.Sprintf("{age: %s, encrypted_regex: ^password$", key.Recipient)
	whole, onlyEncrypted := withConfig(t, rule+"}"), withConfig(t, rule+", mac_only_encrypted: true}")
	flux := testkit.Must(sops.FromSecret(key.Secret()))
	for _, c := range []struct {
		what, text, old, new string
		keys                 *sops.Keys
		refused              bool
	}{
		{"a plain value", whole, "open: one", "open: two", given(), true},
		{"a plain value, for Flux", whole, "open: one", "open: two", flux, false},
		{"a plain value that the checksum leaves out", onlyEncrypted, "open: one", "open: two", given(), false},
		{"an encrypted value's key", whole, "password: ENC", "token: ENC", flux, true},
		{"an encrypted value's type", whole, "type:str]\nsops", "type:int]\nsops", flux, true},
		{"an encrypted value's type, to bytes", whole, "type:str]\nsops", "type:bytes]\nsops", flux, true},
	} {
		_, _, err := c.keys.DecryptFile(t.Context(), "a.yaml", []byte(strings.Replace(c.text, c.old, c.new, 1)))
		if errors.Is(err, sops.ErrChanged) != c.refused || (err != nil) != c.refused || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%s: %v", c.what, err)
		}
	}
}

func TestKeyGroupsNeedTheirThreshold(t *testing.T) {
	t.Parallel()
	second, third := sopstest.NewKey(), sopstest.NewKey()
	text := withConfig(t, fmt.Sprintf("{shamir_threshold: 2, key_groups: [{age: [%s]}, {age: [%s]}, {age: [%s]}]}", key.Recipient, second.Recipient, third.Recipient))
	_, _, err := given().DecryptFile(t.Context(), "a.yaml", []byte(text))
	testkit.Equal(t, "one key is too few", errors.Is(err, sops.ErrNoKey), true)
	keys := testkit.Must(sops.FromSecret(map[string][]byte{"all.agekey": []byte("# Two keys.\r\n" + key.Identity + "\r\n" + third.Identity)}))
	wantPassword(t, keys, text)
}

func wantPassword(t *testing.T, keys *sops.Keys, text string) {
	t.Helper()
	plain, _, err := keys.DecryptFile(t.Context(), "a.yaml", []byte(text))
	testkit.Check(t, err)
	testkit.Equal(t, "decrypted", bytes.Contains(plain, []byte("password: hunter2")), true)
}

func wantNoKey(t *testing.T, keys *sops.Keys, text, naming string) {
	t.Helper()
	if _, _, err := keys.DecryptFile(t.Context(), "a.yaml", []byte(text)); !errors.Is(err, sops.ErrNoKey) || !strings.Contains(err.Error(), naming) {
		t.Errorf("got %v, want no key, naming %s", err, naming)
	}
}

// emptyHome leaves the test none of this machine's keys.
func emptyHome(t *testing.T) string {
	home := t.TempDir()
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); strings.HasPrefix(name, "SOPS_") || strings.HasPrefix(name, "VAULT_") {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "GNUPGHOME"} {
		t.Setenv(name, home)
	}
	return home
}

func TestAmbientKeysAreFoundAndNeverLentToGivenOnes(t *testing.T) {
	text := key.Encrypt(t, "a.yaml", "password: hunter2")
	for _, place := range []string{"SOPS_AGE_KEY", "SOPS_AGE_KEY_FILE", "sops/age/keys.txt"} {
		t.Run(place, func(t *testing.T) {
			path := filepath.Join(emptyHome(t), place)
			wantNoKey(t, sops.Ambient(), text, key.Recipient)
			testkit.Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(key.Identity), 0o600)))
			if value := map[string]string{"SOPS_AGE_KEY": key.Identity, "SOPS_AGE_KEY_FILE": path}[place]; value != "" {
				t.Setenv(place, value)
			}
			wantPassword(t, sops.Ambient(), text)
			wantNoKey(t, testkit.Must(sops.FromSecret(nil)), text, key.Recipient)
			wantNoKey(t, testkit.Must(sops.FromSecret(sopstest.NewKey().Secret())), text, key.Recipient)
		})
	}
}

func TestPGPKeys(t *testing.T) {
	home := emptyHome(t)
	entity := testkit.Must(openpgp.NewEntity("test", "", "test@test.invalid", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA}))
	var public, private, armored bytes.Buffer
	block := testkit.Must(armor.Encode(&armored, openpgp.PrivateKeyType, nil))
	testkit.Check(t, errors.Join(entity.Serialize(&public), entity.SerializePrivate(&private, nil), entity.SerializePrivate(block, nil), block.Close(),
		os.WriteFile(filepath.Join(home, "pubring.gpg"), public.Bytes(), 0o600), os.WriteFile(filepath.Join(home, "secring.gpg"), private.Bytes(), 0o600)))
	fingerprint := fmt.Sprintf("%X", entity.PrimaryKey.Fingerprint)
	text := sopstest.Run(t, []string{"GNUPGHOME=" + home}, "a.yaml", "password: hunter2", "encrypt", "--pgp="+fingerprint)

	wantPassword(t, sops.Ambient(), text)
	wantPassword(t, testkit.Must(sops.FromSecret(map[string][]byte{"sops.asc": armored.Bytes()})), text)
	wantNoKey(t, given(), text, fingerprint)
}

// The server here answers as a key service does, but "encrypts" by adding a prefix.
func TestAKeyServiceIsAskedOnceAndOnlyWithItsLogin(t *testing.T) {
	emptyHome(t)
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body map[string]string
		if asked.Add(1); json.NewDecoder(r.Body).Decode(&body) != nil || r.Header.Get("X-Vault-Token") != "right" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `{"data": {"ciphertext": %q, "plaintext": %q}}`, "sealed:"+body["plaintext"], strings.TrimPrefix(body["ciphertext"], "sealed:"))
	}))
	defer server.Close()
	text := sopstest.Run(t, []string{"VAULT_TOKEN=right"}, "a.yaml", "password: hunter2", "encrypt", "--hc-vault-transit="+server.URL+"/v1/sops/keys/shop")
	t.Setenv("VAULT_TOKEN", "right")
	asked.Store(0)

	wantNoKey(t, given(), text, "keys/shop")
	testkit.Equal(t, "requests without a given token", asked.Load(), 0)
	for _, keys := range []*sops.Keys{sops.Ambient(), testkit.Must(sops.FromSecret(map[string][]byte{"sops.vault-token": []byte("right\n")}))} {
		wantPassword(t, keys, text)
		wantPassword(t, keys, text)
	}
	testkit.Equal(t, "requests", asked.Load(), 2)
	wantNoKey(t, testkit.Must(sops.FromSecret(map[string][]byte{"sops.vault-token": []byte("wrong")})), text, "403")
}

func TestABadKeySecretIsRefusedWithoutQuotingIt(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{
		"a.agekey":      "AGE-PLUGIN-HUNTER2",
		"a.asc":         "hunter2",
		"sops.aws-kms":  "aws_secret_access_key: hunter2",
		"sops.azure-kv": "clientId: hunter2",
		"sops.gcp-kms":  `{"type": "external_account", "audience": "hunter2"}`,
	} {
		_, err := sops.FromSecret(map[string][]byte{name: []byte(content)})
		if message := fmt.Sprint(err); !strings.HasPrefix(message, name+": expected") || strings.Contains(strings.ToLower(message), "hunter2") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// The keys here open nothing, so that no key service is ever asked, and every value gets a stand-in.
func FuzzDecryptFile(f *testing.F) {
	const value = "ENC[AES256_GCM,data:AA==,iv:AA==,tag:AA==,type:str]"
	const rest = `"mac": "` + value + `", "lastmodified": "2026-01-01T00:00:00Z", "age": [{"recipient": "age1x", "enc": "x"}]`
	f.Add(`{"a": ["` + value + `", 1], "sops": {` + rest + `}}`)
	f.Add("#" + value + "\na:\n- " + value + "\nsops: {" + rest + "}\n")
	f.Add("A=" + value + "\nsops_mac=" + value + "\nsops_lastmodified=2026-01-01T00:00:00Z\nsops_age__list_0__map_enc=x\n")
	f.Add("[a]\nb = " + value + "\n[sops]\nmac = " + value + "\nlastmodified = 2026-01-01T00:00:00Z\nage__list_0__map_enc = x\n")
	f.Fuzz(func(t *testing.T, text string) {
		plain, values, err := (&sops.Keys{StandIns: true}).DecryptFile(t.Context(), "file", []byte(text))
		if err != nil && (plain != nil || values != nil) {
			t.Errorf("content beside the error %v", err)
		}
	})
}
