package live

import (
	"context"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

const (
	// maxSingleAsks is where one list becomes cheaper than a request for each object.
	maxSingleAsks = 4
	// maxOpenLists bounds what is remembered of lists that may never be continued.
	maxOpenLists = 64
)

// takePage settles one page of a direct list: its items, and the absence of all else in its range.
func (s *stream) takePage(ctx context.Context, r *reply) error {
	version := r.list.ResourceVersion
	if !ordered(version) {
		return nil
	}
	listFields := r.query.Get("fieldSelector")
	items := make(map[string]bool, len(r.list.Items))
	var doubtful []string
	for _, o := range r.list.Items {
		items[o.Key()] = true
		if !s.takeObject(r, o, version, listFields == s.Fields) {
			doubtful = append(doubtful, o.Key())
		}
	}
	if err := s.askAbout(ctx, r.object.Namespace, doubtful); err != nil {
		return err
	}
	doubtful = nil
	s.update(func() {
		if scope, ok := s.scopeOf(r); ok && s.recording {
			doubtful = s.overlay.listed(scope, version, items)
		}
	})
	return s.askAbout(ctx, r.object.Namespace, doubtful)
}

func (s *stream) askAbout(ctx context.Context, namespace string, keys []string) error {
	if len(keys) > maxSingleAsks {
		return s.ask(ctx, namespace, "")
	}
	for _, key := range keys {
		namespace, name := splitKey(key)
		if err := s.ask(ctx, namespace, name); err != nil {
			return err
		}
	}
	return nil
}

// scopeOf returns the part of the stream in which the page shows what is absent, if that can be told.
func (s *stream) scopeOf(r *reply) (scope, bool) {
	page := scope{prefix: max(prefixOf(s.Namespace), prefixOf(r.object.Namespace))}
	known := true
	if token := r.query.Get("continue"); token != "" {
		page.after, known = s.openLists[token]
	}
	items := r.list.Items
	if !known && len(items) > 0 {
		page.after, known = items[0].Key(), true
	}
	if r.list.Continue != "" && known {
		if page.upTo = page.after; len(items) > 0 {
			page.upTo = items[len(items)-1].Key()
		}
		if s.openLists == nil || len(s.openLists) >= maxOpenLists {
			s.openLists = map[string]string{}
		}
		s.openLists[r.list.Continue] = page.upTo
		known = len(items) > 0
	}
	// Only the server's own storage is known to list in the order of keys.
	for i := 1; i < len(items) && r.list.Continue+r.query.Get("continue") != ""; i++ {
		known = known && items[i-1].Key() < items[i].Key()
	}

	if text := r.query.Get("labelSelector"); text != "" && text != s.Labels {
		selector, err := labels.Parse(text)
		page.labels, known = &labelMatcher{selector: selector}, known && err == nil
	}
	if text := r.query.Get("fieldSelector"); text != "" && text != s.Fields {
		selector, err := fields.ParseSelector(text)
		page.fields, known = selector, known && err == nil && byKeyAlone(selector)
	}
	return page, known
}
