package scan

import (
	"bytes"
	"cmp"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers, which are the same for every kind.
const (
	fieldMetadata = 1
	fieldItems    = 2

	metaName          = 1
	metaGenerateName  = 2
	metaNamespace     = 3
	metaUID           = 5
	metaVersion       = 6
	metaDeletion      = 9
	metaGrace         = 10
	metaLabels        = 11
	metaAnnotations   = 12
	metaFinalizers    = 14
	metaManagedFields = 17
)

// message steps through the fields of a protobuf message.
type message struct {
	rest   []byte
	number protowire.Number
	value  []byte // without tag and length
	whole  []byte // with them
	err    error
}

func (m *message) next() bool {
	if len(m.rest) == 0 {
		return false
	}
	number, wire, start := protowire.ConsumeTag(m.rest)
	size := protowire.ConsumeFieldValue(number, wire, m.rest[max(start, 0):])
	if start < 0 || size < 0 {
		m.rest, m.err = nil, errMalformed
		return false
	}
	m.number, m.whole, m.rest = number, m.rest[:start+size], m.rest[start+size:]
	if m.value = m.whole[start:]; wire == protowire.BytesType {
		m.value, _ = protowire.ConsumeBytes(m.value)
	}
	return true
}

// pair returns fields 1 and 2, which is all there is to map entries, events and envelopes.
// An object's metadata is the first.
func pair(data []byte) (first, second []byte, err error) {
	m := message{rest: data}
	for m.next() {
		switch m.number {
		case 1:
			first = m.value
		case 2:
			second = m.value
		}
	}
	return first, second, m.err
}

// OpenEnvelope returns the kind of a protobuf body and the message in it.
func OpenEnvelope(body []byte) (apiVersion, kind string, data []byte, err error) {
	body, ok := bytes.CutPrefix(body, []byte(Magic))
	typeMeta, data, err := pair(body)
	if !ok || err != nil {
		return "", "", nil, errMalformed
	}
	v, k, err := pair(typeMeta)
	return string(v), string(k), data, err
}

func protoEnveloped(body []byte) (Object, error) {
	apiVersion, kind, data, err := OpenEnvelope(body)
	if err != nil {
		return Object{}, err
	}
	o := Object{Data: data, Protobuf: true, APIVersion: apiVersion, Kind: kind}
	if !o.IsStatus() {
		o.Meta, err = protoMeta(data)
	}
	return o, err
}

func protoList(body []byte) (List, error) {
	_, kind, data, err := OpenEnvelope(body)
	if err != nil {
		return List{}, err
	}
	list := List{Kind: kind}
	m := message{rest: data}
	for m.next() {
		switch m.number {
		case fieldMetadata:
			if list.Unmarshal(m.value) != nil {
				return List{}, errMalformed
			}
		case fieldItems:
			meta, err := protoMeta(m.value)
			if err != nil {
				return List{}, err
			}
			list.Items = append(list.Items, Object{Data: m.value, Protobuf: true, Meta: meta})
		}
	}
	return list, m.err
}

func protoMeta(object []byte) (Meta, error) {
	data, _, err := pair(object)
	var meta Meta
	labels := make([]byte, 0, 256)
	m := message{rest: data}
	for m.next() {
		switch m.number {
		case metaName:
			meta.Name = string(m.value)
		case metaGenerateName:
			meta.Family = string(m.value)
		case metaNamespace:
			meta.Namespace = string(m.value)
		case metaUID:
			meta.UID = string(m.value)
		case metaVersion:
			meta.Version = string(m.value)
		case metaDeletion:
			meta.Terminating = len(m.value) > 0
		case metaGrace:
			meta.GraceOver = len(m.value) == 1 && m.value[0] == 0
		case metaFinalizers:
			meta.Finalizers = true
		case metaLabels, metaAnnotations:
			key, value, err := pair(m.value)
			if err != nil {
				return Meta{}, err
			}
			if m.number == metaLabels {
				labels = appendLabel(labels, key, value)
			} else if string(key) == initialEventsEnd {
				meta.EndsInitialEvents = string(value) == "true"
			}
		}
	}
	meta.Labels = string(labels)
	return meta, cmp.Or(err, m.err)
}

func protoTrim(dst, data []byte, metadataOnly, managedFields bool) ([]byte, error) {
	m := message{rest: data}
	for m.next() {
		switch {
		case m.number == fieldMetadata:
			kept, meta := make([]byte, 0, 1024), message{rest: m.value}
			for meta.next() {
				switch meta.number {
				case metaName, metaNamespace, metaUID, metaVersion, metaLabels:
				default:
					if managedFields || meta.number != metaManagedFields {
						kept = append(kept, meta.whole...)
					}
				}
			}
			if meta.err != nil {
				return nil, meta.err
			}
			dst = protowire.AppendBytes(protowire.AppendTag(dst, fieldMetadata, protowire.BytesType), kept)
		case !metadataOnly:
			dst = append(dst, m.whole...)
		}
	}
	return dst, m.err
}
