package controllerruntime

import (
	"errors"
	"fmt"
	"hash/maphash"
	"reflect"
	goruntime "runtime"
	"strings"
	"sync"
	"sync/atomic"
	"weak"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/delta"
	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/stored"
	"github.com/thole-dev/thole/interop/controllerruntime/internal/flat"
	"github.com/thole-dev/thole/live"
)

// objectCodec turns what the server sends into entries, and entries into objects. Each version of an object is
// decoded and transformed once, and then kept flat, as its difference from a similar one.
type objectCodec struct {
	subject
	flat      *flat.Codec
	metaField int // the struct's field that is an ObjectMeta, or -1
	seed      maphash.Seed
	recent    [64]atomic.Pointer[encoded]

	mu        sync.Mutex // also has the transform run for one object at a time, as in client-go
	transform toolscache.TransformFunc
	packer    delta.Packer
	buffer    []byte

	// unpacked maps a weak pointer to each entry that has no data to what it holds instead.
	// It is apart from the codec, which holds some entries: a cleanup that could reach its entry would never run.
	unpacked *sync.Map
}

// unpacked is an object that cannot be kept flat, or the reason why there is none.
type unpacked struct {
	value any // a transform may return anything
	err   error
}

// The first byte of an entry's data.
const (
	complete = iota
	// anonymous data leaves out the namespace, name, UID, version and labels, which the entry has.
	anonymous
)

func newObjectCodec(s subject, transform toolscache.TransformFunc) *objectCodec {
	c := &objectCodec{
		subject: s, flat: flat.NewCodec(s.goType.Elem()), metaField: -1, seed: maphash.MakeSeed(), transform: transform, unpacked: new(sync.Map),
	}
	for field := range s.goType.Elem().Fields() {
		if field.Anonymous && field.Type == reflect.TypeFor[metav1.ObjectMeta]() && field.IsExported() {
			c.metaField = field.Index[0]
		}
	}
	return c
}

func (c *objectCodec) format() codec.Format {
	if c.form == asMetadata {
		return codec.AsMetadata
	} else if gvk, builtIn := codec.KindOf(reflect.New(c.goType.Elem()).Interface()); builtIn && gvk == c.gvk {
		return codec.AsProtobuf
	}
	return codec.AsJSON
}

func (c *objectCodec) metaOf(object reflect.Value) *metav1.ObjectMeta {
	return object.Elem().Field(c.metaField).Addr().Interface().(*metav1.ObjectMeta)
}

// encoded is an entry, and the hash of what the server sent for it.
type encoded struct {
	hash  uint64
	entry *stored.Entry
}

// encode saves the work for the event of a write, which usually has the same bytes as its reply had.
func (c *objectCodec) encode(o scan.Object) *stored.Entry {
	hash := maphash.Bytes(c.seed, o.Data)
	slot := &c.recent[hash%uint64(len(c.recent))]
	if known := slot.Load(); known != nil && known.hash == hash && known.entry.Is(o.Meta) {
		return known.entry
	}
	e := c.convert(o)
	if c.fault(e) == nil { // A transform may succeed the next time.
		slot.Store(&encoded{hash, e})
	}
	return e
}

func (c *objectCodec) convert(o scan.Object) *stored.Entry {
	object := reflect.New(c.goType.Elem()).Interface().(runtime.Object)
	if err := codec.Unmarshal(o.Protobuf, o.Data, object); err != nil {
		return c.failed(o, err)
	}
	// Typed objects have no kind in controller-runtime's informers. Only its reads fill that in.
	if c.form == asTyped {
		object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	} else {
		object.GetObjectKind().SetGroupVersionKind(c.gvk)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	var result any = object
	if c.transform != nil {
		var err error
		if result, err = c.transform(object); err != nil {
			return c.failed(o, fmt.Errorf("the cache's transform: %w", err))
		}
		if value := reflect.ValueOf(result); !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil() {
			return c.failed(o, errors.New("the cache's transform returned nil"))
		}
		if labelled, ok := result.(metav1.Object); ok {
			o.Labels = scan.LabelText(labelled.GetLabels()) // Lists select by what the transform leaves.
		}
	}
	if reflect.TypeOf(result) != c.goType || !c.flatten(reflect.ValueOf(result), o.Meta) {
		return c.keepUnpacked(o, unpacked{value: result})
	}
	return stored.NewEntry(o, c.packer.Pack(o.Family, c.buffer))
}

// flatten puts an entry's data into the buffer, if the object can be kept flat.
func (c *objectCodec) flatten(object reflect.Value, known scan.Meta) (ok bool) {
	first := byte(complete)
	if c.metaField >= 0 {
		m := c.metaOf(object)
		if m.Namespace == known.Namespace && m.Name == known.Name && string(m.UID) == known.UID && m.ResourceVersion == known.Version {
			shallow := reflect.New(c.goType.Elem()) // The transform may still hold the object.
			shallow.Elem().Set(object.Elem())
			first, object, m = anonymous, shallow, c.metaOf(shallow)
			if m.Namespace, m.Name, m.UID, m.ResourceVersion = "", "", "", ""; known.Labels != "" {
				m.Labels = nil
			}
		}
	}
	c.buffer, ok = c.flat.Append(append(c.buffer[:0], first), object)
	return ok
}

func (c *objectCodec) failed(o scan.Object, err error) *stored.Entry {
	return c.keepUnpacked(o, unpacked{err: &live.DecodeError{Kind: c.gvk.Kind, Namespace: o.Namespace, Name: o.Name, Err: err}})
}

func (c *objectCodec) keepUnpacked(o scan.Object, u unpacked) *stored.Entry {
	e := stored.NewEntry(o, delta.Packed{})
	key := any(weak.Make(e))
	c.unpacked.Store(key, u)
	goruntime.AddCleanup(e, c.unpacked.Delete, key)
	return e
}

func (c *objectCodec) unpackedOf(e *stored.Entry) unpacked {
	u, _ := c.unpacked.Load(weak.Make(e))
	goruntime.KeepAlive(e)
	return u.(unpacked)
}

// fault returns why an entry has no object, if it has none.
func (c *objectCodec) fault(e *stored.Entry) error {
	if !e.Data.Empty() {
		return nil
	}
	return c.unpackedOf(e).err
}

// decode returns an entry's object. It is a fresh copy only if the entry has data.
func (c *objectCodec) decode(e *stored.Entry) (any, error) {
	if e.Data.Empty() {
		u := c.unpackedOf(e)
		return u.value, u.err
	}
	object := reflect.New(c.goType.Elem())
	c.decodeInto(object, e)
	return object.Interface(), nil
}

// equal reports whether two entries that have no fault hold equal objects.
func (c *objectCodec) equal(a, b *stored.Entry) bool {
	first, _ := c.decode(a)
	second, _ := c.decode(b)
	return reflect.DeepEqual(first, second)
}

var scratchPool = sync.Pool{New: func() any { return new([]byte) }}

// decodeInto fills the zero object that target points to, from an entry that has data.
func (c *objectCodec) decodeInto(target reflect.Value, e *stored.Entry) {
	scratch := scratchPool.Get().(*[]byte)
	defer scratchPool.Put(scratch)
	data := e.Data.Bytes(scratch)
	if c.flat.Read(data[1:], target); data[0] == anonymous {
		m := c.metaOf(target)
		m.Namespace, m.Name, _ = strings.Cut(e.Key(), "/")
		if m.UID, m.ResourceVersion = types.UID(e.UID()), e.Version(); e.Labels() != "" {
			m.Labels = scan.LabelSet(e.Labels())
		}
	}
}

// sharedObjects holds decoded objects for readers who want no copy, while they go on reading them.
type sharedObjects struct {
	codec *objectCodec

	mu              sync.Mutex
	recent, earlier map[string]sharedObject // by key
}

type sharedObject struct {
	entry *stored.Entry
	value any
}

func (s *sharedObjects) decode(e *stored.Entry) (value any, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.recent[e.Key()]; known.entry == e {
		return known.value, nil
	}
	if known := s.earlier[e.Key()]; known.entry == e {
		value = known.value
	} else if value, err = s.codec.decode(e); err != nil {
		return nil, err
	}
	if s.recent == nil {
		s.recent = map[string]sharedObject{}
	}
	delete(s.earlier, e.Key())
	s.recent[e.Key()] = sharedObject{e, value}
	return value, nil
}

// age forgets the objects that have not been read since its last call.
func (s *sharedObjects) age() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recent, s.earlier = nil, s.recent
}
