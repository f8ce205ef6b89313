package decrypted_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"net/url"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/wire/decrypted"
	"github.com/thole-dev/thole/internal/wire/nested"
)

func object(rest string) map[string]any {
	return *testkit.FromYAML[map[string]any]("apiVersion: v1\nkind: Widget\nmetadata: {name: hunter2}\n" + rest)
}

func TestASearchNotesTheFieldsThatHoldAValue(t *testing.T) {
	o := object(`spec:
  whole: ab
  inside: db://ann:hunter2@db
  encoded: YW5uOmh1bnRlcjI=
  quoted: '{"a": "x\"y\"z"}'
  indented: "key: |\n  first line\n  second line"
  number: 27182818
  printed: "2.7182818e+07"
  open: [about, true, 1, "true"]`)
	decrypted.NewSearch([]string{"ab", "hunter2", `x"y"z`, "first line\nsecond line\n", "27182818", "true", "1", ""}).Note(o)
	testkit.Equal(t, "note", nested.Text(o, "metadata", "annotations", decrypted.Annotation), "spec.encoded,spec.indented,spec.inside,spec.number,spec.printed,spec.quoted,spec.whole")
}

func TestAValueIsFoundHoweverATemplateWritesIt(t *testing.T) {
	value := strings.Repeat("Server=db; User Id=shop; ", 4) + "Password=hunter2/@&\t<x>"
	forms := []string{
		string(testkit.Must(yaml.Marshal(map[string]any{"db": map[string]string{"dsn": value}}))),
		"db://ann:" + url.QueryEscape(value) + "@db",
		"<a>" + html.EscapeString(value),
	}
	for _, user := range []string{"a:", "an:", "ann:"} {
		forms = append(forms, "Basic "+base64.StdEncoding.EncodeToString([]byte(user+value+"!")))
	}
	testkit.Equal(t, "YAML has folded the value", strings.Count(forms[0], "\n") > 2, true)
	search := decrypted.NewSearch([]string{value})
	for _, form := range forms {
		o := object("")
		o["text"] = form
		search.Note(o)
		testkit.Equal(t, form, fmt.Sprint(decrypted.Fields(o).UnsortedList()), "[text]")
		if shown := search.Hide(form); strings.Contains(shown, "hunter2") || shown == form {
			t.Errorf("shown: %s", shown)
		}
	}
}

func TestAMapIsHiddenWholeIfAKeyHasAValue(t *testing.T) {
	o := object("spec: {name: open, tokens: {t-hunter22: {role: admin}}}")
	decrypted.NewSearch([]string{"hunter22", "name"}).Note(o)
	redacted, _ := decrypted.Redact(o, nil)
	testkit.Equal(t, "spec", fmt.Sprint(redacted["spec"]), "map[name:open tokens:(hidden)]")
	testkit.Equal(t, "note", nested.Text(o, "metadata", "annotations", decrypted.Annotation), "spec.tokens")
	testkit.Equal(t, "message", decrypted.NewSearch(decrypted.Values(o)).Hide("spec.tokens[t-hunter22]: invalid"), "spec.tokens[(hidden)]: invalid")
}

func TestAMessageLosesItsValues(t *testing.T) {
	search := decrypted.NewSearch([]string{"ab", "hunter2", "hunter22", "a\tb c"})
	testkit.Equal(t, "message", search.Hide(`about "ab", hunter22 and "a\tb c"`), `about "(hidden)", (hidden) and "(hidden)"`)
}

func TestPlaceholdersDifferOnlyWhereValuesDo(t *testing.T) {
	before := object("env: [{name: A, value: one}, {name: B, value: two}]")
	after := object("env: [{name: C, value: four}, {name: B, value: two}, {name: A, value: three}]")
	decrypted.Note(before, "env.value")
	before, after = decrypted.Redact(before, after)
	testkit.Equal(t, "before", fmt.Sprint(before["env"]), "[map[name:A value:(hidden: old value)] map[name:B value:(hidden)]]")
	testkit.Equal(t, "after", fmt.Sprint(after["env"].([]any)[1:]), "[map[name:B value:(hidden)] map[name:A value:(hidden: new value)]]")
}

func TestANoteOfManyFieldsStaysSmallAndCoversThemAll(t *testing.T) {
	var text strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&text, "  key.%d: {inner: hunter2}\n", i)
	}
	o := object("open: text\nspec:\n" + text.String())
	decrypted.NewSearch([]string{"hunter2"}).Note(o)
	redacted, _ := decrypted.Redact(o, nil)
	testkit.Equal(t, "note", nested.Text(o, "metadata", "annotations", decrypted.Annotation), "spec.key.*")
	testkit.Equal(t, "times that the value is shown, as the name", strings.Count(string(testkit.Must(json.Marshal(redacted))), "hunter2"), 1)
	testkit.Equal(t, "open", redacted["open"], "text")
}
