package live

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/thole-dev/thole/internal/testkit/property"
	"github.com/thole-dev/thole/internal/wire/delta"
	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/stored"
	"github.com/thole-dev/thole/internal/wire/treap"
)

var modelKeys = []string{"n/a", "n/b"}

// model drives an overlay through every order in which events, replies and lists can arrive.
type model struct {
	overlay overlay
	// states[v] is the server's content at version v, by key.
	states   []map[string]*entry
	replies  []func()
	listedAt int            // of the relist in progress, or 0
	at       map[string]int // the earliest version that readers may still be shown
}

func (m *model) now() int { return len(m.states) - 1 }

// selected is what the query holds under key at a version.
func (m *model) selected(key string, version int) *entry {
	if e := m.states[version][key]; e != nil && (!m.overlay.selective || e.Labels() == "on=yes,") {
		return e
	}
	return nil
}

func (m *model) later(reply func(), version int, keys ...string) {
	m.replies = append(m.replies, func() {
		reply()
		for _, key := range keys {
			m.at[key] = max(m.at[key], version)
		}
	})
}

func (m *model) ask(key string) {
	m.overlay.reply(key, strconv.Itoa(m.now()), m.selected(key, m.now()))
}

func (m *model) write(t *rapid.T) {
	key, version := rapid.SampledFrom(modelKeys).Draw(t, "key"), m.now()+1
	state := map[string]*entry{}
	for _, key := range modelKeys {
		state[key] = m.states[version-1][key]
	}
	old, own := state[key], rapid.Bool().Draw(t, "own")
	m.states = append(m.states, state)
	if old != nil && rapid.Bool().Draw(t, "delete") {
		state[key] = nil
		// A Status has no version, a deleted pod has the new one, and the removal of a last finalizer the old.
		replied := rapid.SampledFrom([]string{"", strconv.Itoa(version), old.Version()}).Draw(t, "version in the reply")
		if own {
			m.later(func() {
				if settled := m.overlay.markDeleted(key, old.UID()); replied != "" {
					m.overlay.reply(key, replied, nil)
				} else if !settled {
					m.ask(key)
				}
			}, version, key)
		}
		return
	}
	meta := scan.Meta{UID: fmt.Sprint("uid", version), Version: strconv.Itoa(version), Labels: rapid.SampledFrom([]string{"on=yes,", ""}).Draw(t, "labels")}
	if meta.Namespace, meta.Name = splitKey(key); old != nil {
		meta.UID = old.UID()
	}
	if state[key] = stored.NewEntry(scan.Object{Meta: meta}, delta.Packed{}); own {
		m.later(func() { m.overlay.reply(key, meta.Version, m.selected(key, version)) }, version, key)
	}
}

func (m *model) list(t *rapid.T) {
	version, s, items := m.now(), scope{}, map[string]bool{}
	if rapid.Bool().Draw(t, "with a selector") {
		s.labels = &labelMatcher{selector: labels.SelectorFromSet(labels.Set{"on": "yes"})}
	}
	var proven []string
	for key, e := range m.states[version] {
		if items[key] = e != nil && s.contains(e); items[key] || s.labels == nil {
			proven = append(proven, key)
		}
	}
	m.later(func() {
		for _, key := range modelKeys {
			if items[key] && newer(m.states[version][key].Version(), m.overlay.watermark) {
				m.overlay.reply(key, strconv.Itoa(version), m.selected(key, version))
			}
		}
		for _, key := range m.overlay.listed(s, strconv.Itoa(version), items) {
			m.ask(key)
		}
	}, version, proven...)
}

func (m *model) reply(t *rapid.T) {
	if len(m.replies) > 0 {
		i := rapid.IntRange(0, len(m.replies)-1).Draw(t, "reply")
		m.replies[i]()
		m.replies = slices.Delete(m.replies, i, i+1)
	}
}

// stream delivers the next version's event, or finishes the relist.
func (m *model) stream(*rapid.T) {
	if m.listedAt > 0 {
		var list []*entry
		for _, key := range modelKeys {
			if e := m.selected(key, m.listedAt); e != nil {
				list = append(list, e)
			}
		}
		m.overlay.swap(list, strconv.Itoa(m.listedAt))
		m.listedAt = 0
		return
	}
	last, _ := strconv.Atoi(m.overlay.watermark)
	for version := last + 1; version <= m.now(); version++ {
		for _, key := range modelKeys {
			if old, e := m.selected(key, version-1), m.selected(key, version); old != e {
				m.overlay.event(key, cmp.Or(e, old).UID(), strconv.Itoa(version), e)
				return
			}
		}
	}
	m.overlay.advance(strconv.Itoa(m.now()))
}

func (m *model) relist(*rapid.T) {
	m.overlay.epoch++
	m.listedAt = m.now()
}

func (m *model) check(t *rapid.T) {
	for _, key := range modelKeys {
		shown := m.overlay.objects.Get(key)
		for m.selected(key, m.at[key]) != shown {
			if m.at[key]++; m.at[key] > m.now() {
				t.Fatalf("%s shows %v, which is older than it has been or must be", key, shown)
			}
		}
	}
}

func TestOverlayHoldsFinishedWritesAndNeverGoesBack(t *testing.T) {
	for range 30 {
		property.Check(t, func(t *rapid.T) {
			m := &model{states: []map[string]*entry{{}, {}}, at: map[string]int{}}
			m.overlay = overlay{objects: new(treap.Map[entry]), watermark: "1", selective: rapid.Bool().Draw(t, "selective")}
			t.Repeat(map[string]func(*rapid.T){
				"write": m.write, "write again": m.write, "write more": m.write, "reply": m.reply, "reply again": m.reply,
				"list": m.list, "stream": m.stream, "stream again": m.stream, "": m.check,
				"relist": func(t *rapid.T) {
					if rapid.IntRange(0, 3).Draw(t, "rarely") == 3 {
						m.relist(t)
					}
				},
			})
			for m.listedAt > 0 || m.overlay.watermark != strconv.Itoa(m.now()) {
				m.stream(t)
				m.check(t)
			}
			for _, key := range modelKeys {
				if m.overlay.objects.Get(key) != m.selected(key, m.now()) {
					t.Fatalf("at rest, %s shows %v", key, m.overlay.objects.Get(key))
				}
			}
			if kept := len(m.overlay.overrides) + len(m.overlay.due) + len(m.overlay.fences); kept > 0 {
				t.Fatalf("at rest, %d overlays are kept", kept)
			}
		})
	}
}
