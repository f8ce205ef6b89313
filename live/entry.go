package live

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/thole-dev/thole/internal/wire/codec"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/delta"
	"github.com/thole-dev/thole/internal/wire/scan"
	"github.com/thole-dev/thole/internal/wire/stored"
	"github.com/thole-dev/thole/live/internal/quickproto"
)

type entry = stored.Entry

// form says how objects of one Go type are fetched and kept.
type form struct {
	format        codec.Format
	shape         *scan.Shape
	managedFields bool
	keeper        stored.Keeper // if set, it encodes the objects
}

func formOf[T any](o conn.Options) form {
	if o.Keeper != nil {
		return form{format: o.Keeper.Format(), keeper: o.Keeper}
	}
	f := form{format: codec.FormatOf[T](), managedFields: o.KeepManagedFields}
	if f.format == codec.AsMetadata {
		f.shape = scan.MetadataOnly
	} else if f.format != codec.AsProtobuf {
		f.shape = scan.ShapeOf(reflect.TypeFor[T]())
	}
	return f
}

// encoder turns objects from the server into entries.
type encoder struct {
	form
	mu      sync.Mutex
	packer  delta.Packer
	trimmed []byte
}

func (c *encoder) entry(o scan.Object) *entry {
	if c.keeper != nil {
		return c.keeper.Encode(o)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	data, err := scan.Trim(c.trimmed[:0], o, c.shape, c.managedFields)
	if err != nil {
		data = o.Data // Whoever reads it gets the decoder's account of what is wrong.
	} else {
		c.trimmed = data
	}
	return stored.NewEntry(o, c.packer.Pack(o.Family, data))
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
	data := e.Data.Bytes(scratch)
	namespace, name := splitKey(e.Key())
	var object *T
	if e.Protobuf {
		object = quickproto.Decode[T](data)
	}
	if object == nil {
		var err error
		if object, err = codec.DecodeItem[T](e.Protobuf, data, gvk); err != nil {
			return nil, &DecodeError{Kind: gvk.Kind, Namespace: namespace, Name: name, Err: err}
		}
	}
	if typed, ok := any(object).(builtInObject); ok && e.Protobuf {
		// Protobuf has no kind, and scan.Trim has left out the rest because the entry has it.
		typed.GetObjectKind().SetGroupVersionKind(gvk)
		typed.SetNamespace(namespace)
		typed.SetName(name)
		typed.SetUID(types.UID(e.UID()))
		typed.SetResourceVersion(e.Version())
		typed.SetLabels(scan.LabelSet(e.Labels()))
	}
	return object, nil
}

type builtInObject interface {
	metav1.Object
	runtime.Object
}
