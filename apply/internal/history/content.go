// Package history stores the objects of a set's revisions in Secrets. The format is
// described in docs/releases.md, and every later version must be able to read it.
package history

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/thole-dev/thole/apply/internal/input"
	"github.com/thole-dev/thole/apply/internal/object"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/manifest"
)

// mostBytes bounds what one namespace holds of a revision, before it is compressed.
const mostBytes = 512 << 20

// Content is a revision's input, with what decides how it is read.
type Content struct {
	Objects []Object       `json:"objects"`
	Values  map[string]any `json:"values,omitempty"`
	Detail  []byte         `json:"detail,omitempty"`

	Manager      string `json:"fieldManager,omitempty"`
	Chart        string `json:"chart,omitempty"`
	PlainHooks   bool   `json:"plainHooks,omitempty"`
	WaitForWaves bool   `json:"waitForWaves,omitempty"`
	// Others lists the members that were neither in the input nor in the last deployed revision, of a run that did not prune.
	// OthersUnknown means that there may be more.
	Others        []object.ID `json:"others,omitempty"`
	OthersUnknown bool        `json:"othersUnknown,omitempty"`
}

// Object is one object of an input.
type Object struct {
	Manifest map[string]any  `json:"manifest"`
	Source   manifest.Source `json:"source,omitzero"`
	// Kept is set for an object that joins no set.
	Kept bool `json:"kept,omitempty"`
	// Carried is set for a member or hook that was not in the input. It is as the last deployed revision had it.
	Carried bool `json:"carried,omitempty"`
}

// ContentOf returns what there is to store of an input. It shares the manifests.
func ContentOf(in *input.Input) *Content {
	c := &Content{
		Values: in.Source.Values, Detail: in.Source.Detail, Manager: in.Manager, Chart: in.Source.Chart, PlainHooks: in.PlainHooks, WaitForWaves: in.WaitForWaves,
		Others: in.Spared, OthersUnknown: in.SpareAll,
	}
	for _, o := range slices.Concat(in.Objects, in.Hooks) {
		if !o.Implied {
			c.Objects = append(c.Objects, Object{Manifest: o.Manifest, Source: o.Source, Kept: o.Kept, Carried: in.Carries(o)})
		}
	}
	return c
}

// ID returns the object's identity.
func (o Object) ID() object.ID {
	u := unstructured.Unstructured{Object: o.Manifest}
	return object.IDOf(u.GroupVersionKind().GroupKind(), u.GetNamespace(), u.GetName())
}

// Manifests returns the objects as a run takes them.
func (c *Content) Manifests() []manifest.Object {
	objects := make([]manifest.Object, len(c.Objects))
	for i, o := range c.Objects {
		objects[i] = manifest.Object{Unstructured: &unstructured.Unstructured{Object: o.Manifest}, Source: o.Source}
	}
	return objects
}

// Has reports whether any object or hook has that identity.
func (c *Content) Has(id object.ID) bool {
	return slices.ContainsFunc(c.Objects, func(o Object) bool { return o.ID() == id })
}

// HookOf returns what the run of this content has taken an object for, which is nil for an ordinary one.
func (c *Content) HookOf(o Object) *input.Hook {
	reader := input.Settings{PlainHooks: c.PlainHooks, WaitForWaves: c.WaitForWaves}
	reader.Source.Chart = c.Chart
	hook, _ := reader.HookOf(o.Manifest) // It has been read before.
	return hook
}

// Digests returns those that the content's members have once they are applied. Hooks are left out.
func (c *Content) Digests() map[object.ID]string {
	digests := map[object.ID]string{}
	for _, o := range c.Objects {
		if c.HookOf(o) == nil && !o.Kept {
			digests[o.ID()], _ = object.Digest(o.ID(), o.Manifest) // It has been JSON.
		}
	}
	return digests
}

// Carry moves those of the Others that an earlier revision has into the objects, so that the content has the whole set.
func (c *Content) Carry(earlier *Content) {
	others := sets.New(c.Others...)
	for _, o := range earlier.Objects {
		if others.Has(o.ID()) && earlier.HookOf(o) == nil && c.HookOf(o) == nil {
			others.Delete(o.ID())
			o.Carried = true
			c.Objects = append(c.Objects, o)
		}
	}
	c.Others = slices.DeleteFunc(c.Others, func(id object.ID) bool { return !others.Has(id) })
}

// CarryHooks adds an earlier revision's hooks for tests and deletion that the content lacks, and reports whether any is for deletion.
func (c *Content) CarryHooks(earlier *Content) (forDeletion bool) {
	own := *c
	for _, o := range earlier.Objects {
		hook := c.HookOf(o)
		if hook != nil && earlier.HookOf(o) != nil && (hook.For(input.Delete) || hook.For(input.Test)) && !own.Has(o.ID()) {
			o.Carried = true
			c.Objects, forDeletion = append(c.Objects, o), forDeletion || hook.For(input.Delete)
		}
	}
	return forDeletion
}

// Restore changes the settings to those with which the objects were read.
func (c *Content) Restore(s *input.Settings) {
	kept, carried := map[object.ID]bool{}, map[object.ID]bool{}
	for _, o := range c.Objects {
		if o.Kept {
			kept[o.ID()] = true
		} else if o.Carried {
			carried[o.ID()] = true
		}
	}
	s.Carried = carried
	s.Keep = func(id object.ID) bool { return kept[id] }
	s.Source.Values, s.Source.Detail, s.Source.Outdates = c.Values, c.Detail, 0
	s.PlainHooks, s.WaitForWaves, s.Partial = c.PlainHooks, c.WaitForWaves, false
	s.Spared, s.SpareAll = c.Others, c.OthersUnknown
}

// Packed is a revision's compressed content, by the namespace in which to store it.
type Packed map[string][]byte

// Pack puts each Secret into its own namespace, and all else into the set's.
func (c *Content) Pack(home string) (Packed, error) {
	head := *c
	head.Objects = nil
	parts := map[string]*Content{home: &head}
	for _, o := range c.Objects {
		namespace := home
		if id := o.ID(); id.GroupKind() == builtin.Secret {
			namespace = id.Namespace
		}
		if parts[namespace] == nil {
			parts[namespace] = &Content{}
		}
		parts[namespace].Objects = append(parts[namespace].Objects, o)
	}
	packed := Packed{}
	for namespace, part := range parts {
		text, err := json.Marshal(part)
		if err != nil {
			return nil, err
		}
		if len(text) > mostBytes {
			return nil, errTooLarge
		}
		var out bytes.Buffer
		w, _ := compressors.Get().(*gzip.Writer)
		w.Reset(&out)
		_, _ = w.Write(text) // A buffer takes every write.
		_ = w.Close()
		compressors.Put(w)
		packed[namespace] = out.Bytes()
	}
	return packed, nil
}

// compressors are kept, since each takes a megabyte, and a sync packs a revision for every application.
var compressors = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // The level is valid.
	return w
}}

var errTooLarge = fmt.Errorf("the objects take more than %d MiB", mostBytes>>20)

func unpack(data []byte) (*Content, error) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(r, mostBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > mostBytes {
		return nil, errTooLarge
	}
	c := &Content{}
	if kjson.Unmarshal(text, c) != nil {
		return nil, errors.New("it is not JSON of the right shape") // The library's message may quote a value.
	}
	return c, nil
}
