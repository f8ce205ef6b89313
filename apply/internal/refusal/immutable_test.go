package refusal

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyTheServersOwnWordsMeanImmutable(t *testing.T) {
	for message, want := range map[string]bool{
		`Invalid value: {"a":"b"}: field is immutable`:                       true,
		`Forbidden: updates to parameters are forbidden.`:                    true,
		`Invalid value: "this field is immutable": must be a valid DNS name`: false,
		`Invalid value: "a \" field is immutable": too long`:                 false,
	} {
		if got := SaysImmutable(metav1.StatusCause{Message: message}); got != want {
			t.Errorf("%s: got %v", message, got)
		}
	}
}

func TestOnlyEqualityFreezes(t *testing.T) {
	for rule, want := range map[string]bool{
		"self == oldSelf": true, " oldSelf==self\n": true, "self.a == oldSelf.a && (self.?b == oldSelf.?b)": true,
		"self >= oldSelf": false, "self == self": false, "self.a == oldSelf.b": false, "self == oldSelf || self > 3": false,
	} {
		if got := freezes(rule); got != want {
			t.Errorf("%q: got %v", rule, got)
		}
	}
}

func TestOnlyTheOutermostFieldsAreNamed(t *testing.T) {
	causes := []metav1.StatusCause{
		{Field: "spec.template.metadata.labels[job-name]"}, {Field: "spec.template"}, {Field: "spec.templates"}, {Field: "<nil>"}, {}, {Field: "spec.template"},
	}
	if got, want := Fields(causes), "spec.template, spec.templates"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
