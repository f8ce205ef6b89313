package conn

import (
	"regexp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// quotedValues matches where the server repeats what it could not decode: a
// whole document or patch in quotes, or one value after "got".
var quotedValues = regexp.MustCompile(`(Invalid value: )"(?:\{|\[|map\[)(?:\\.|[^"\\])*"|(, got )&.*`)

// hideSecretValues takes a Secret's content out of a refusal, which ends up in logs.
func hideSecretValues(r Request, status *metav1.Status) {
	if r.Kind.Group != "" || r.Kind.Plural != "secrets" {
		return
	}
	const hidden = "$1$2(hidden)"
	status.Message = quotedValues.ReplaceAllString(status.Message, hidden)
	if status.Details != nil {
		for i, cause := range status.Details.Causes {
			status.Details.Causes[i].Message = quotedValues.ReplaceAllString(cause.Message, hidden)
		}
	}
}
