package decrypted_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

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
