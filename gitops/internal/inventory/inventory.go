// Package inventory remembers, in a ConfigMap, the applications that a sync has had. It is how
// one that has left the repository is found, and how it is known what to do about it.
package inventory

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apps"
)

const (
	dataKey = "applications.json.gz"
	version = 1
	maxSize = 256 << 20
)

// Key names an application's set.
type Key struct{ Namespace, Set string }

// String returns the form in which a member names its set.
func (k Key) String() string { return k.Namespace + "/" + k.Set }

// Link is an application within its parent.
type Link struct {
	apps.ID
	// Delete says that its objects are deleted when its parent prunes it.
	Delete bool `json:"delete,omitempty"`
	// Depth is the length of its longest chain of dependencies.
	Depth int `json:"depth,omitempty"`
}

// Entry is what is remembered of one application.
type Entry struct {
	Set string `json:"set"`
	// Path leads from a child of the entry path down to the application. It is never empty.
	Path []Link `json:"path"`
	// User is impersonated, unless it is empty.
	User   string            `json:"user,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Came is the revision of the source that brought the application, and Left the first that was found to lack it.
	Came string `json:"came"`
	Left string `json:"left,omitempty"`
	// Broke is the revision since which it cannot be read.
	Broke string `json:"broke,omitempty"`
}

// ID returns the application's.
func (e Entry) ID() apps.ID { return e.Path[len(e.Path)-1].ID }

// Key returns that of the application's set.
func (e Entry) Key() Key { return Key{e.ID().Namespace, e.Set} }

type document struct {
	Version      int     `json:"version"`
	Applications []Entry `json:"applications"`
}

// Inventory is safe for concurrent use. Several processes may share the ConfigMap, each with entries of its own.
type Inventory struct {
	configMaps      thole.Resource[corev1.ConfigMap]
	namespace, name string

	mu      sync.Mutex
	entries map[Key]Entry
	others  map[Key]apps.ID
	// unsaved holds the keys that have changed since the last save, and unknown those that the ConfigMap has never had.
	unsaved, unknown map[Key]bool
}

// Read returns the inventory of the sync whose entry path has the given set.
func Read(ctx context.Context, c *thole.Client, namespace, set string) (*Inventory, error) {
	v := &Inventory{
		configMaps: thole.For[corev1.ConfigMap](c).In(namespace), namespace: namespace, name: "thole-apps-" + set,
		entries: map[Key]Entry{}, unsaved: map[Key]bool{}, unknown: map[Key]bool{},
	}
	stored, err := v.configMaps.Get(ctx, v.name)
	if apierrors.IsNotFound(err) {
		return v, nil
	} else if err == nil {
		v.entries, err = decode(stored)
	}
	return v, v.fail(err)
}

func (v *Inventory) fail(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the list of applications, configmap/%s in %s: %w", v.name, v.namespace, err)
}

func decode(stored *corev1.ConfigMap) (map[Key]Entry, error) {
	var d document
	text, err := gzip.NewReader(bytes.NewReader(stored.BinaryData[dataKey]))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(text, maxSize)).Decode(&d)
	}
	if d.Version > version {
		return nil, fmt.Errorf("it is in version %d of its format, and this version reads %d: upgrade thole", d.Version, version)
	}
	if err == nil && slices.ContainsFunc(d.Applications, func(e Entry) bool { return len(e.Path) == 0 }) {
		err = errors.New("an application has no path")
	}
	if err != nil {
		return nil, fmt.Errorf("it cannot be read; deleting it forgets the applications that have left, whose objects then stay: %w", err)
	}
	entries := make(map[Key]Entry, len(d.Applications))
	for _, e := range d.Applications {
		entries[e.Key()] = e
	}
	return entries, nil
}

func encode(entries map[Key]Entry, into *corev1.ConfigMap) error {
	d := document{version, slices.SortedFunc(maps.Values(entries), func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.ID().Namespace, b.ID().Namespace), cmp.Compare(a.Set, b.Set))
	})}
	var data bytes.Buffer
	text := gzip.NewWriter(&data)
	err := errors.Join(json.NewEncoder(text).Encode(d), text.Close())
	into.BinaryData = map[string][]byte{dataKey: data.Bytes()}
	return err
}

// Get returns an entry, saved or not.
func (v *Inventory) Get(key Key) (Entry, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	e, ok := v.entries[key]
	return e, ok
}

// All returns every entry, saved or not.
func (v *Inventory) All() []Entry {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Values(v.entries))
}

// Knows reports whether the ConfigMap has an entry for the set, so that nothing of it can be forgotten.
func (v *Inventory) Knows(key Key) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	_, ok := v.entries[key]
	return ok && !v.unknown[key]
}

// Put adds an entry, or replaces one.
func (v *Inventory) Put(e Entry) {
	v.mu.Lock()
	defer v.mu.Unlock()
	old, had := v.entries[e.Key()]
	if !had {
		v.unknown[e.Key()] = true
	}
	if !reflect.DeepEqual(old, e) {
		v.entries[e.Key()], v.unsaved[e.Key()] = e, true
	}
}

// Remove takes an entry away.
func (v *Inventory) Remove(key Key) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.entries, key)
	v.unsaved[key] = true
}

// Cede says which applications are left to other processes now, and forgets their entries.
func (v *Inventory) Cede(others map[Key]apps.ID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.others = others
	for key := range others {
		delete(v.entries, key)
		delete(v.unsaved, key)
	}
}

// HolderOf returns the application that has a set, in whichever process.
func (v *Inventory) HolderOf(namespace, set string) (apps.ID, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if e, ok := v.entries[Key{namespace, set}]; ok {
		return e.ID(), true
	}
	id, ok := v.others[Key{namespace, set}]
	return id, ok
}

// Unsaved reports whether [Inventory.Save] has work to do.
func (v *Inventory) Unsaved() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.unsaved) > 0
}

// Save stores the changes, and leaves the other entries as the ConfigMap has them. It is for one goroutine at a time.
func (v *Inventory) Save(ctx context.Context) error {
	v.mu.Lock()
	entries, changed := maps.Clone(v.entries), v.unsaved
	v.unsaved = map[Key]bool{}
	v.mu.Unlock()
	err := v.write(ctx, entries, changed)
	if apierrors.IsAlreadyExists(err) {
		err = v.write(ctx, entries, changed)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for key := range changed {
		if err == nil {
			delete(v.unknown, key)
		} else {
			v.unsaved[key] = true
		}
	}
	return v.fail(err)
}

func (v *Inventory) write(ctx context.Context, entries map[Key]Entry, changed map[Key]bool) error {
	_, err := v.configMaps.Modify(ctx, v.name, func(stored *corev1.ConfigMap) error {
		all, err := decode(stored)
		if err != nil {
			return err
		}
		for key := range changed {
			if e, ok := entries[key]; ok {
				all[key] = e
			} else {
				delete(all, key)
			}
		}
		return encode(all, stored)
	})
	if !apierrors.IsNotFound(err) {
		return err
	}
	fresh := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: v.name}}
	if err = encode(entries, fresh); err == nil {
		_, err = v.configMaps.Create(ctx, fresh)
	}
	return err
}
