package sops_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/text/encoding/unicode"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/sopstest"
	"github.com/thole-dev/thole/internal/wire/nested"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/kustomize"
	"github.com/thole-dev/thole/manifest/sops"
)

const (
	secret    = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData:\n  password: hunter2\n"
	configMap = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata: {open: text, password: hunter2}\n"
	password  = "--encrypted-regex=^password$"
)

func folder(files map[string]string) fstest.MapFS {
	fsys := fstest.MapFS{}
	for name, text := range files {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return fsys
}

func load(t *testing.T, keys manifest.Decrypter, files map[string]string) ([]manifest.Object, error) {
	var input any = folder(files)
	if files["kustomization.yaml"] != "" {
		input = kustomize.Folder{Path: ".", FS: folder(files), Decrypter: keys}
	}
	return manifest.Loader{Decrypter: keys}.Load(t.Context(), input)
}

// printed returns the objects as JSON, with the data of Secrets decoded.
func printed(objects []manifest.Object, as func(manifest.Object) manifest.Object) (text string) {
	for _, o := range objects {
		fields := as(o).Object
		text += string(testkit.Must(json.Marshal(fields)))
		for key := range nested.Map(fields, "data") {
			plain, _ := base64.StdEncoding.DecodeString(nested.Text(fields, "data", key))
			text += string(plain)
		}
	}
	return text
}

func asItIs(o manifest.Object) manifest.Object { return o }

func TestEveryWayInIsDecryptedMaskedAndNeverLeftEncrypted(t *testing.T) {
	t.Parallel()
	list := "apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(configMap, "\n", "\n  ")
	inSecret := key.Encrypt(t, "a.json", `{"password": "hunter2"}`)
	for name, files := range map[string]map[string]string{
		"a Secret":         {"a.yaml": key.Encrypt(t, "a.yaml", secret, sopstest.DataOnly)},
		"a whole file":     {"a.yaml": key.Encrypt(t, "a.yaml", secret+"---\n"+configMap)},
		"JSON":             {"a.json": key.Encrypt(t, "a.yaml", configMap, "--output-type=json")},
		"a List":           {"a.yaml": key.Encrypt(t, "a.yaml", list, password)},
		"a whole List":     {"a.yaml": key.Encrypt(t, "a.yaml", list)},
		"joined files":     {"a.yaml": key.Encrypt(t, "a.yaml", secret, password) + "---\nkind: Namespace\napiVersion: v1\nmetadata: {name: shop}\n---\n" + key.Encrypt(t, "a.yaml", configMap)},
		"a Secret's file":  {"a.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\ndata: {a.json: " + base64.StdEncoding.EncodeToString([]byte(inSecret)) + "}"},
		"a Secret's text":  {"a.yaml": "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {a.json: " + strconv.Quote(inSecret) + "}"},
		"a resource":       {"kustomization.yaml": "resources: [a.yaml]\nnamespace: shop\nnamePrefix: x-", "a.yaml": key.Encrypt(t, "a.yaml", secret+"---\n"+configMap, password)},
		"a whole resource": {"kustomization.yaml": "resources: [a.yaml]\nnamespace: shop", "a.yaml": key.Encrypt(t, "a.yaml", configMap)},
		"a List resource":  {"kustomization.yaml": "resources: [a.yaml]", "a.yaml": key.Encrypt(t, "a.yaml", list, password)},
		"a patch": {
			"kustomization.yaml": "resources: [a.yaml]\npatches: [{path: b.yaml}]",
			"a.yaml":             strings.ReplaceAll(configMap, "hunter2", "none"), "b.yaml": key.Encrypt(t, "b.yaml", configMap, password),
		},
		"a generator's env file": {"kustomization.yaml": "secretGenerator: [{name: db, envs: [a.txt]}]", "a.txt": key.Encrypt(t, "a.env", "PASSWORD=hunter2\n")},
		"an env file from PowerShell": {
			"kustomization.yaml": "secretGenerator: [{name: db, envs: [a.env]}]",
			"a.env":              testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(key.Encrypt(t, "a.env", "PASSWORD=hunter2\n"))),
		},
		"a generator's file": {"kustomization.yaml": "secretGenerator: [{name: db, files: [a.pem, b.json=b.enc]}]", "a.pem": key.Encrypt(t, "a.pem", "hunter2"), "b.enc": inSecret},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			objects, err := load(t, given(), files)
			testkit.Check(t, err)
			if plain := printed(objects, asItIs); !strings.Contains(plain, "hunter2") || strings.Contains(plain, "ENC[") || strings.Contains(plain, `"sops"`) {
				t.Errorf("decrypted: %s", plain)
			}
			masked := printed(objects, manifest.Object.Masked)
			if strings.Contains(masked, "hunter2") || !strings.Contains(masked, "(hidden)") || strings.Contains(masked, `"name":"(hidden)"`) {
				t.Errorf("masked: %s", masked)
			}
			if _, err := manifest.Load(objects[0].Masked()); !strings.Contains(fmt.Sprint(err), "printed with its decrypted values hidden") {
				t.Errorf("loading a masked object: %v", err)
			}
			if _, err := load(t, nil, files); !errors.Is(err, manifest.ErrEncrypted) {
				t.Errorf("without a decrypter: %v", err)
			}
			_, err = load(t, new(sops.Keys), files)
			if fault, placed := errors.AsType[*manifest.Error](err); !errors.Is(err, sops.ErrNoKey) || !placed || files[fault.Source.File] == "" {
				t.Errorf("without the key: %v", err)
			}
		})
	}
}

func TestAGeneratedSecretIsNamedByItsPlainContent(t *testing.T) {
	t.Parallel()
	files := map[string]string{"kustomization.yaml": "secretGenerator: [{name: db, envs: [a.env], files: [b.pem]}]", "a.env": "A=hunter2\n", "b.pem": "hunter3"}
	want := testkit.Must(load(t, nil, files))[0].GetName()
	for _, name := range []string{"a.env", "b.pem"} {
		files[name] = key.Encrypt(t, name, files[name])
	}
	testkit.Equal(t, "name", testkit.Must(load(t, given(), files))[0].GetName(), want)
}

func TestOnlyWhatWasEncryptedIsMasked(t *testing.T) {
	t.Parallel()
	objects := testkit.Must(load(t, given(), map[string]string{"a.yaml": key.Encrypt(t, "a.yaml", configMap+"---\n"+secret+"  user: ann\n", password)}))
	testkit.Equal(t, "ConfigMap", fmt.Sprint(objects[0].Masked().Object["data"]), "map[open:text password:(hidden)]")
	// As data, the placeholder is not base64, so that kubectl cannot write it either.
	testkit.Equal(t, "Secret", fmt.Sprint(objects[1].Masked().Object["data"], objects[1].Masked().Object["stringData"]), "map[password:(hidden)] map[user:ann]")
	testkit.Equal(t, "the object itself", fmt.Sprint(objects[1].Decrypted()), "[hunter2]")
}

func TestFaultsNameTheLineAndNoValue(t *testing.T) {
	t.Parallel()
	encrypted := key.Encrypt(t, "a.yaml", secret, password)
	withoutSection, _, _ := strings.Cut(encrypted, "sops:")
	variables := testkit.Must(manifest.VariablesOf(nil))
	for want, text := range map[string]string{
		"a.yaml:6: Secret db: stringData.password must be text":                                  key.Encrypt(t, "a.yaml", strings.ReplaceAll(secret, "hunter2", "271828"), password),
		"a.yaml:6: Secret db: stringData.password: its decrypted value names a variable that is": key.Encrypt(t, "a.yaml", strings.ReplaceAll(secret, "hunter2", "a${hunter2}"), password),
		"a.yaml:6: stringData.password is encrypted with SOPS, but the \"sops\" section":         withoutSection,
		"a.yaml:4: data.a of the ConfigMap is a file encrypted with SOPS":                        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {a: " + strconv.Quote(encrypted) + "}",
		"a.yaml: input is past a limit: an encrypted file has more than 5 MiB":                   encrypted + "#" + strings.Repeat("a", 5<<20),
		"a.yaml: the checksum (MAC) of the SOPS file does not match":                             strings.Replace(encrypted, "name: db", "name: other", 1),
		"a.yaml:1: the \"sops\" section is damaged":                                              strings.Replace(encrypted, "lastmodified", "modified", 1),
	} {
		_, err := manifest.Loader{Decrypter: given(), Variables: variables}.Load(t.Context(), folder(map[string]string{"a.yaml": text}))
		if got := fmt.Sprint(err); !strings.HasPrefix(got, want) || strings.Contains(got, "hunter2") || strings.Contains(got, "271828") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestWhatAnOperatorDecryptsStaysEncrypted(t *testing.T) {
	t.Parallel()
	for _, head := range []string{
		"apiVersion: isindir.github.com/v1alpha3\nkind: SopsSecret\nmetadata: {name: a}",
		"apiVersion: test.invalid/v1\nkind: Widget\nmetadata: {name: a, annotations: {kustomize.toolkit.fluxcd.io/decrypt: Disabled}}",
	} {
		objects, err := load(t, given(), map[string]string{"a.yaml": key.Encrypt(t, "a.yaml", head+"\nspec: {password: hunter2}", password)})
		testkit.Check(t, err)
		testkit.Equal(t, "encrypted", strings.HasPrefix(nested.Text(objects[0].Object, "spec", "password"), "ENC[") && objects[0].Object["sops"] != nil, true)
	}
}

func TestStandInsChangeWithTheEncryptedValue(t *testing.T) {
	t.Parallel()
	standIn := func(text string) string {
		return testkit.Must(load(t, &sops.Keys{StandIns: true}, map[string]string{"a.yaml": text}))[0].Decrypted()[0]
	}
	one, other := key.Encrypt(t, "a.yaml", secret, password), key.Encrypt(t, "a.yaml", secret, password)
	testkit.Equal(t, "the same file", standIn(one), standIn(one))
	testkit.Equal(t, "another file gives the same", standIn(one) == standIn(other), false)
	_, err := base64.StdEncoding.DecodeString(standIn(one))
	testkit.Check(t, err)
	_, err = load(t, &sops.Keys{StandIns: true}, map[string]string{"a.yaml": key.Encrypt(t, "a.yaml", secret)})
	testkit.Equal(t, "an encrypted name needs its key", errors.Is(err, sops.ErrNoKey), true)
}
