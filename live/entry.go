package live

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/live/internal/delta"
	"github.com/thole-dev/thole/live/internal/quickproto"
)

// entry is one version of one object, encoded. It is immutable.
type entry struct {
	id       string // key, UID and version, in one allocation
	keyLen   uint32
	uidLen   uint16
	protobuf bool
	labels   unique.Handle[string]
	data     delta.Packed
}

func newEntry(o scan.Object, data delta.Packed) *entry {
	return &entry{
		id:     o.Namespace + "/" + o.Name + o.UID + o.Version,
		keyLen: uint32(len(o.Namespace) + 1 + len(o.Name)), uidLen: uint16(len(o.UID)),
		protobuf: o.Protobuf, labels: unique.Make(o.Labels), data: data,
	}
}

func (e *entry) key() string     { return e.id[:e.keyLen] }
func (e *entry) uid() string     { return e.id[e.keyLen:][:e.uidLen] }
func (e *entry) version() string { return e.id[e.keyLen:][e.uidLen:] }

func (e *entry) is(m scan.Meta) bool { return e != nil && e.uid() == m.UID && e.version() == m.Version }

func sameVersion(a, b *entry) bool { return a == b || a != nil && b != nil && a.id == b.id }

// form says how objects of one Go type are fetched and kept.
type form struct {
	format        codec.Format
	shape         *scan.Shape
	managedFields bool
}

func formOf[T any](managedFields bool) form {
	switch format := codec.FormatOf[T](); format {
	case codec.AsMetadata:
		return form{format, scan.MetadataOnly, managedFields}
	case codec.AsProtobuf:
		return form{format, nil, managedFields}
	default:
		return form{format, scan.ShapeOf(reflect.TypeFor[T]()), managedFields}
	}
}

// encoder turns objects from the server into entries.
type encoder struct {
	form
	mu      sync.Mutex
	packer  delta.Packer
	trimmed []byte
}

func (c *encoder) entry(o scan.Object) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	data, err := scan.Trim(c.trimmed[:0], o, c.shape, c.managedFields)
	if err != nil {
		data = o.Data // Whoever reads it gets the decoder's account of what is wrong.
	} else {
		c.trimmed = data
	}
	return newEntry(o, c.packer.Pack(o.Family, data))
}

// entryFromReply is entry for a whole object that may be encoded for another Go
// type. It returns nil if the object cannot be converted without loss.
func (c *encoder) entryFromReply(o scan.Object, gvk schema.GroupVersionKind) *entry {
	if !o.Protobuf || c.format != codec.AsJSON {
		return c.entry(o)
	}
	object, err := scheme.Scheme.New(gvk)
	message, ok := object.(protoMessage)
	// A shorter encoding means that the server knows fields which this program does not.
	if err != nil || !ok || message.Unmarshal(o.Data) != nil || message.Size() < len(o.Data) {
		return nil
	}
	object.GetObjectKind().SetGroupVersionKind(gvk)
	if o.Data, err = json.Marshal(object); err != nil {
		return nil
	}
	o.Protobuf = false
	return c.entry(o)
}

type protoMessage interface {
	runtime.Object
	Unmarshal([]byte) error
	Size() int
}

// DecodeError says that one object does not fit the Go type it was to be read into.
type DecodeError struct {
	Kind, Namespace, Name string
	Err                   error
}

func (e *DecodeError) Error() string {
	name := e.Name
	if e.Namespace != "" {
		name = e.Namespace + "/" + name
	}
	return fmt.Sprintf("decode %s %s: %v", e.Kind, name, e.Err)
}

// Unwrap returns the decoder's error.
func (e *DecodeError) Unwrap() error { return e.Err }

var scratchPool = sync.Pool{New: func() any { return new([]byte) }}

// decode returns a copy of the object that the caller may change.
func decode[T any](e *entry, gvk schema.GroupVersionKind) (*T, error) {
	scratch := scratchPool.Get().(*[]byte)
	defer scratchPool.Put(scratch)
	data := e.data.Bytes(scratch)
	namespace, name := splitKey(e.key())
	var object *T
	if e.protobuf {
		object = quickproto.Decode[T](data)
	}
	if object == nil {
		var err error
		if object, err = codec.DecodeItem[T](e.protobuf, data, gvk); err != nil {
			return nil, &DecodeError{Kind: gvk.Kind, Namespace: namespace, Name: name, Err: err}
		}
	}
	if typed, ok := any(object).(builtInObject); ok && e.protobuf {
		// Protobuf has no kind, and scan.Trim has left out the rest because the entry has it.
		typed.GetObjectKind().SetGroupVersionKind(gvk)
		typed.SetNamespace(namespace)
		typed.SetName(name)
		typed.SetUID(types.UID(e.uid()))
		typed.SetResourceVersion(e.version())
		typed.SetLabels(scan.LabelSet(e.labels.Value()))
	}
	return object, nil
}

type builtInObject interface {
	metav1.Object
	runtime.Object
}
