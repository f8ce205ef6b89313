package chart_test

import (
	"encoding/json"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/property"
	"github.com/thole-dev/thole/manifest/chart"
)

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testkit.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestValuesAreMergedAsByHelm(t *testing.T) {
	t.Parallel()
	dir := files{
		"values.yaml":          "kept: 1\ndropped: {a: 1}\nlist: [1, 2, 3]\nmap: {a: 1, b: {c: 2}}\n",
		"templates/types.yaml": showing(`printf "%#v %s" .Values (b64enc .Values.binary)`),
	}.onDisk(t)
	given := chart.Values{
		Files:     []string{write(t, "one.yaml", "map: {b: {d: 1000000}}\nlist: [{a: 1}]\nanswer: no\nmode: 0644\nwon: one\nwon: again"), write(t, "two.json", `{"dropped": null, "won": "two"}`)},
		JSON:      []string{`won="json",object={"a":[1,null]}`, `{"map": {"e": 1.5}}`},
		Set:       []string{"won=set,list[0].b=true,list[2]=x", `count=1000000,zero=007,dotted\.key=a\,b,several={a,2},map.a=null,none=`},
		Strings:   []string{"won=string,text=1"},
		FromFiles: []string{"binary=" + write(t, "keystore", "\xfe\xed\x00\xff\r\n")},
		Literals:  []string{`literal=a,b\c={d}`},
	}
	args := []string{"template", dir}
	for flag, settings := range map[string][]string{
		"--values": given.Files, "--set-json": given.JSON, "--set": given.Set, "--set-string": given.Strings, "--set-file": given.FromFiles, "--set-literal": given.Literals,
	} {
		for _, setting := range settings {
			args = append(args, flag, setting)
		}
	}
	result, err := load(t, chart.Source{Chart: dir}).Render(pooled, chart.Options{Values: testkit.Must(given.Merge(t.Context()))})
	testkit.Check(t, err)
	compareWithHelm(t, result, func() []byte { return testkit.Helm(t, args...) })
}

func TestValuesComeFromStandardInputAndURLs(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{"values.yaml": {Data: []byte("map: {b: url}")}}))
	defer server.Close()
	base := map[string]any{"map": map[string]any{"a": "base"}}
	var opts chart.Options
	err := chart.Values{
		Base: base, Files: []string{server.URL + "/values.yaml", "-", write(t, "empty.yaml", "\n"), write(t, "comment.yaml", "# none")}, Set: []string{"map.d=set"},
		Stdin: strings.NewReader("\xff\xfem\x00a\x00p\x00:\x00 \x00{\x00c\x00:\x00 \x00i\x00n\x00}\x00\r\x00\n\x00"), // UTF-16, as PowerShell writes it
	}.Into(t.Context(), &opts)
	testkit.Check(t, err)
	testkit.Equal(t, "values", string(testkit.Must(json.Marshal(opts.Values))), `{"map":{"a":"base","b":"url","c":"in","d":"set"}}`)
	testkit.Equal(t, "base", string(testkit.Must(json.Marshal(base))), `{"map":{"a":"base"}}`)
	testkit.Equal(t, "empty files", len(opts.Empty) == 1 && filepath.Base(opts.Empty[0]) == "empty.yaml", true)

	_, err = chart.Values{Files: []string{server.URL + "/absent.yaml?token=" + password}}.Merge(t.Context())
	wantError(t, err, "/absent.yaml: the server answered 404")
}

func TestBadValuesAreNamedAndNotQuoted(t *testing.T) {
	t.Parallel()
	file := func(text string) chart.Values { return chart.Values{Files: []string{write(t, "prod.yaml", text)}} }
	for _, c := range []struct {
		values chart.Values
		want   string
	}{
		{file("a: 1\nb:\n\tc: 2"), "prod.yaml:3: invalid YAML: a tab"},
		{file("a: 1\n---\npassword: *" + password), "prod.yaml:3: invalid YAML: an alias"},
		{file("a: 1\na: 2\n---\nb: [" + password), "prod.yaml:4: invalid YAML"},
		{file("password: {{ " + password + " }}"), "prod.yaml:1: unrendered template"},
		{file("password=" + password), "prod.yaml: the file must be a map"},
		{file("a: 1\nb: \xe9"), "prod.yaml:2: this is not UTF-8"},
		{file("a: 1\npassword: ENC[AES256_GCM,data:AAAA,iv:AAAA,tag:AAAA,type:str]\nsops: {mac: 'ENC[AES256_GCM,data:AAAA,iv:AAAA,tag:AAAA,type:str]', version: 3.9.0}"), "prod.yaml: encrypted with SOPS"},
		{chart.Values{Files: []string{"absent.yaml"}}, "absent.yaml: no such file"},
		{chart.Values{Files: []string{"-", "-"}, Stdin: strings.NewReader("a: 1")}, "<stdin>: named twice"},
		{chart.Values{Set: []string{"db.password=x," + password}}, `the setting of db.password is not KEY=VALUE, with \, for a comma`},
		{chart.Values{Set: []string{password}}, "a setting of a value is not KEY=VALUE"},
		{chart.Values{Set: []string{"a=1", "a.b=" + password}}, "the setting of a.b takes for a map or a list"},
		{chart.Values{JSON: []string{`a={"b": ` + password}}, "the setting of a is not KEY=JSON"},
		{chart.Values{JSON: []string{`{"b": ` + password}}, "is not KEY=JSON or a JSON object"},
		{chart.Values{FromFiles: []string{"key=absent.pem"}}, "absent.pem: no such file"},
		{chart.Values{Base: map[string]any{"a": math.NaN()}}, "cannot be given to a chart"},
	} {
		_, err := c.values.Merge(t.Context())
		wantError(t, err, c.want)
	}
}

func TestEncodedValuesComeBackTheSame(t *testing.T) {
	t.Parallel()
	var value *rapid.Generator[any]
	inner := rapid.Deferred(func() *rapid.Generator[any] { return value })
	maps := rapid.MapOfN(rapid.String(), inner, 0, 3)
	value = rapid.OneOf(
		rapid.Just[any](nil), rapid.Bool().AsAny(), rapid.Int64().AsAny(), rapid.Float64().AsAny(), rapid.String().AsAny(),
		rapid.Map(rapid.Int32(), func(n int32) any { return float64(n) }),
		rapid.Map(rapid.SliceOf(rapid.Byte()), func(data []byte) any { return string(data) }),
		rapid.SliceOfN(inner, 0, 3).AsAny(), maps.AsAny(),
	)
	property.Check(t, func(t *rapid.T) {
		values := maps.Draw(t, "values")
		if got := testkit.Must(chart.DecodeValues(testkit.Must(chart.EncodeValues(values)))); !reflect.DeepEqual(got, values) {
			t.Fatalf("got %#v", got)
		}
	})
}
