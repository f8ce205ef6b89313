package jsontype

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/thole-dev/thole/internal/testkit"
)

func TestFieldsAreThoseOfEncodingJSON(t *testing.T) {
	type left struct{ Tied, Shadowed, Tagged, Left int }
	type right struct {
		Tied  int
		Other string `json:"Tagged"`
	}
	type own struct {
		left
		*right
		Shadowed bool
		Skipped  int  `json:"-"`
		Named    left `json:",inline"`
	}
	var want map[string]any
	err := json.Unmarshal(testkit.Must(json.Marshal(own{right: &right{}})), &want)
	fields := Fields(reflect.TypeFor[own]())
	if got, want := slices.Sorted(maps.Keys(fields)), slices.Sorted(maps.Keys(want)); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, want %v (%v)", got, want, err)
	}
	if fields["Tagged"].Type.Kind() != reflect.String || fields["Shadowed"].Type.Kind() != reflect.Bool {
		t.Errorf("the wrong fields won: %v", fields)
	}
}
