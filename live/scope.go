package live

import (
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/thole-dev/thole/internal/wire/scan"
)

// scope is the part of a stream about which one page of a direct list is complete.
type scope struct {
	prefix string
	// after and upTo bound the page's keys; empty is unbounded.
	after, upTo string
	// fields selects by name and namespace only. Each selector is nil if it leaves out nothing that the stream has.
	fields fields.Selector
	labels *labelMatcher
}

func (s scope) endsBefore(key string) bool {
	return !strings.HasPrefix(key, s.prefix) || s.upTo != "" && key > s.upTo
}

func (s scope) containsKey(key string) bool {
	return key > s.after && !s.endsBefore(key) && (s.fields == nil || s.fields.Matches(keyFields(key)))
}

func (s scope) contains(e *entry) bool {
	return s.containsKey(e.Key()) && (s.labels == nil || s.labels.matches(e.Labels()))
}

func (s scope) sameKeys(other scope) bool {
	return s.prefix == other.prefix && s.after == other.after && s.upTo == other.upTo &&
		(s.fields == nil) == (other.fields == nil) && (s.fields == nil || s.fields.String() == other.fields.String())
}

// labelMatcher remembers its last answer, since neighbours tend to have the same labels.
type labelMatcher struct {
	selector      labels.Selector
	last          string
	asked, answer bool
}

func (m *labelMatcher) matches(text string) bool {
	if !m.asked || text != m.last {
		m.asked, m.last, m.answer = true, text, matchesLabels(m.selector, text)
	}
	return m.answer
}

func matchesLabels(selector labels.Selector, text string) bool {
	return selector.Empty() || selector.Matches(labels.Set(scan.LabelSet(text)))
}

func keyFields(key string) fields.Set {
	namespace, name := splitKey(key)
	return fields.Set{"metadata.namespace": namespace, "metadata.name": name}
}

// byKeyAlone says whether the selector can be judged without the server.
func byKeyAlone(selector fields.Selector) bool {
	for _, requirement := range selector.Requirements() {
		if requirement.Field != "metadata.name" && requirement.Field != "metadata.namespace" {
			return false
		}
	}
	return true
}

func splitKey(key string) (namespace, name string) {
	namespace, name, _ = strings.Cut(key, "/")
	return namespace, name
}

func prefixOf(namespace string) string {
	if namespace == "" {
		return ""
	}
	return scan.Key(namespace, "")
}
