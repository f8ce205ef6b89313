package secret

import (
	"fmt"
	"strings"
	"testing"
)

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
