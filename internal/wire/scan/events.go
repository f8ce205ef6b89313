package scan

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// maxEvent is far above what etcd stores, and keeps a corrupt stream from exhausting memory.
const maxEvent = 64 << 20

// Events reads the body of a watch.
type Events struct {
	in       *bufio.Reader
	protobuf bool
	frame    []byte
}

// NewEvents returns a reader for a body of the given content type.
func NewEvents(body io.Reader, contentType string) *Events {
	return &Events{in: bufio.NewReaderSize(body, 32<<10), protobuf: strings.Contains(contentType, "protobuf")}
}

// Next returns the next event, whose data is valid until the following call.
// The error is io.EOF only if the body ended between two events.
func (e *Events) Next() (watch.EventType, Object, error) {
	if e.protobuf {
		return e.nextProtobuf()
	}
	return e.nextJSON()
}

func (e *Events) nextProtobuf() (watch.EventType, Object, error) {
	var header [4]byte
	if _, err := io.ReadFull(e.in, header[:]); err != nil {
		return "", Object{}, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > maxEvent {
		return "", Object{}, fmt.Errorf("watch event of %d bytes: %w", size, errMalformed)
	}
	e.frame = slices.Grow(e.frame[:0], int(size))[:size]
	if _, err := io.ReadFull(e.in, e.frame); err != nil {
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return "", Object{}, err
	}
	eventType, extension, err := pair(e.frame)
	if err != nil {
		return "", Object{}, err
	}
	raw, _, err := pair(extension)
	if err != nil {
		return "", Object{}, err
	}
	o, err := ParseObject(raw)
	return watch.EventType(eventType), o, err
}

func (e *Events) nextJSON() (watch.EventType, Object, error) {
	e.frame = e.frame[:0]
	for {
		line, err := e.in.ReadSlice('\n')
		e.frame = append(e.frame, line...)
		switch {
		case len(e.frame) > maxEvent:
			return "", Object{}, fmt.Errorf("watch event of over %d bytes: %w", maxEvent, errMalformed)
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case len(bytes.TrimSpace(e.frame)) == 0:
			if err != nil {
				return "", Object{}, err
			}
			continue
		}
		eventType, o, parseErr := jsonEvent(e.frame)
		switch {
		case parseErr == nil:
			return eventType, o, nil
		case errors.Is(err, io.EOF):
			return "", Object{}, io.ErrUnexpectedEOF
		case err != nil:
			return "", Object{}, err
		}
		return "", Object{}, parseErr
	}
}

func jsonEvent(line []byte) (eventType watch.EventType, o Object, err error) {
	s := scanner{data: line}
	s.members(func(key []byte) {
		switch string(key) {
		case `"type"`:
			eventType = watch.EventType(s.text())
		case `"object"`:
			o = s.object()
		default:
			s.value()
		}
	})
	return eventType, o, s.err
}

// IsStatus says whether o is the server's report on a request rather than an object.
func (o Object) IsStatus() bool {
	return o.Kind == "Status" && (o.APIVersion == "v1" || o.APIVersion == "meta.k8s.io/v1")
}

// Status decodes an object for which IsStatus holds.
func (o Object) Status() (status metav1.Status, err error) {
	if o.Protobuf {
		err = status.Unmarshal(o.Data)
	} else {
		err = json.Unmarshal(o.Data, &status)
	}
	return status, err
}
