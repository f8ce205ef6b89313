package plan

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole/apply/internal/fields"
	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/internal/wire/marked"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// missingMarks returns what has to be written even to a member that is only ever created, lest it be pruned
// against the manifest's will: the marks of our set, and those that protect it. The keys are a section of the metadata and a key in it.
func missingMarks(in *input.Input, o *input.Object, live *metav1.ObjectMeta) map[[2]string]string {
	missing := map[[2]string]string{}
	if in.SetOf(o) == nil || live.Labels[marked.MemberLabel] == "" {
		return missing
	}
	if live.Labels[marked.MemberLabel] != in.SetID {
		missing[[2]string{"labels", marked.MemberLabel}], missing[[2]string{"annotations", marked.MemberAnnotation}] = in.SetID, in.Set.String()
	}
	for section, have := range map[string]map[string]string{"labels": live.Labels, "annotations": live.Annotations} {
		for key := range nested.Map(o.Manifest, "metadata", section) {
			mark := &metav1.ObjectMeta{Labels: map[string]string{key: nested.Text(o.Manifest, "metadata", section, key)}}
			if have[key] != mark.Labels[key] && marked.As(mark, marked.NeverPrune, marked.OutliveSet) {
				missing[[2]string{section, key}] = mark.Labels[key]
			}
		}
	}
	return missing
}

// onlyMarks turns the write into one that adds the missing marks and changes nothing else.
func (w *Write) onlyMarks(why string) {
	w.Note("%s, so only its marks are written", why)
	w.Method, w.NoApply, w.Body = Overwrite, true, w.Seen.Live.Fields()
	for place, value := range missingMarks(w.Input, w.Object, w.Seen.Live.Meta) {
		w.Body = fields.At("metadata", place[0], place[1]).With(w.Body, value)
	}
	w.Whole = w.Body
}
