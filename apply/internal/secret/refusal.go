package secret

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply/internal/refusal"
	"github.com/thole-dev/thole/internal/wire/nested"
)

var encodedHidden = base64.StdEncoding.EncodeToString([]byte(Hidden))

// Blank returns a Secret that the server accepts, with a placeholder for each
// value. Whatever the server then says about it cannot depend on the real values.
func Blank(object map[string]any) map[string]any {
	out, _ := Redact(object, nil)
	for key := range nested.Map(out, "data") {
		nested.Map(out, "data")[key] = encodedHidden
	}
	return out
}

// valueFree matches the sentences that the server makes of names alone, and does not say of a dry run of a create.
var valueFree = regexp.MustCompile(`^secrets "[^"]*" (not found$|already exists$|is forbidden: User "[^"]*" cannot .*)|` +
	`\.\w+: field not declared in schema|^failed calling webhook "[^"]*"|the object has been modified`)

// Refusal rebuilds the server's refusal of a Secret from its structured parts,
// without the free text, in which a webhook or a policy may quote values. If the
// server has refused the [Blank] Secret in the same way, that refusal is used instead.
func Refusal(err, ofBlank error) error {
	status, causes := refusal.Of(err), refusal.Causes(err)
	sameCauses := places(causes).Equal(places(refusal.Causes(ofBlank)))
	phrase := valueFree.FindString(strings.TrimPrefix(status.Message, "Internal error occurred: "))
	if blank := refusal.Of(ofBlank); phrase == "" && blank.Code == status.Code && blank.Reason == status.Reason && sameCauses {
		blank.Message = strings.ReplaceAll(blank.Message, encodedHidden, Hidden)
		return &apierrors.StatusError{ErrStatus: blank}
	}
	details := &metav1.StatusDetails{}
	var parts []string
	for _, cause := range causes {
		switch {
		case cause.Field == "":
			continue
		case cause.Type == metav1.CauseTypeFieldManagerConflict: // The message names the manager.
		case refusal.SaysImmutable(cause):
			cause.Message = "field is immutable"
		default:
			cause.Message = cmp.Or(string(cause.Type), "not accepted")
		}
		details.Causes, parts = append(details.Causes, cause), append(parts, cause.Field+": "+cause.Message)
	}
	message := cmp.Or(phrase, strings.Join(slices.Compact(parts), ", "),
		fmt.Sprintf("the server refused it (%s); its message is hidden, since it may quote the Secret's values", http.StatusText(int(status.Code))))
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: status.Status, Code: status.Code, Reason: status.Reason, Message: message, Details: details}}
}

// places leaves out the messages, and that an update may list a cause several times.
func places(causes []metav1.StatusCause) sets.Set[metav1.StatusCause] {
	found := sets.New[metav1.StatusCause]()
	for _, cause := range causes {
		found.Insert(metav1.StatusCause{Type: cause.Type, Field: cause.Field})
	}
	return found
}

// Warning returns what may be shown of a warning about a Secret, given the warnings about the [Blank] Secret.
func Warning(text string, ofBlank []string, index int) string {
	if slices.Contains(ofBlank, text) {
		return text
	}
	if index < len(ofBlank) {
		if blank := strings.ReplaceAll(ofBlank[index], encodedHidden, Hidden); strings.Contains(blank, Hidden) {
			return blank
		}
	}
	return "the server's warning is hidden, since it may quote the Secret's values"
}
