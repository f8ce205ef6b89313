// Package testkit holds the small helpers that the tests of many packages use.
// It imports nothing of thole, so every package's tests can import it.
package testkit

import (
	"net/http"
	"testing"
	"time"

	"sigs.k8s.io/yaml"
)

// Must stops the test binary, with a trace to the call, if a step of set-up fails.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test, which goes on, unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// Eventually waits until something holds. It ends the test only after a time that allows for a busy machine.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(2 * time.Minute)
	for pause := 5 * time.Millisecond; !holds(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// FromYAML builds a T, dropping the fields that T does not name. It panics if the text does not fit.
func FromYAML[T any](text string) *T {
	value := new(T)
	if err := yaml.Unmarshal([]byte(text), value); err != nil {
		panic(text + ": " + err.Error())
	}
	return value
}

// RoundTripper makes a function an [http.RoundTripper].
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
