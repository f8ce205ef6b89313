package secret

import (
	"fmt"
	"strings"
	"testing"
)

func TestShortValuesAreHiddenOnlyAsWords(t *testing.T) {
	object, err := Normalize(map[string]any{"stringData": map[string]any{"short": "a", "long": "hunter22\n"}})
	if err != nil {
		t.Fatal(err)
	}
	got := Scrubber(object).Text(`data: "a" and xhunter22x and "hunter22\n" and YQ==`)
	if want := `data: "(hidden)" and x(hidden)x and "(hidden)" and (hidden)`; got != want {
		t.Errorf("got %s", got)
	}
}

func TestMalformedSecretsAreRefusedWithoutTheirValues(t *testing.T) {
	for _, object := range []map[string]any{
		{"stringData": map[string]any{"pin": 90817263}}, {"stringData": "90817263"}, {"data": map[string]any{"pin": "90817263!"}},
	} {
		if _, err := Normalize(object); err == nil || strings.Contains(err.Error(), "90817263") {
			t.Errorf("%v: got %v", object, err)
		}
	}
}

func TestStringDataWinsOverData(t *testing.T) {
	got, err := Normalize(map[string]any{"data": map[string]any{"a": "eA==", "b": "eA=="}, "stringData": map[string]any{"a": "a"}})
	if err != nil || fmt.Sprint(got) != "map[data:map[a:YQ== b:eA==]]" {
		t.Errorf("got %v, %v", got, err)
	}
}
