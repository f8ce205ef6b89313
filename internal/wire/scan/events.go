package scan

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// maxEvent is far above what etcd stores, and keeps a corrupt stream from exhausting memory.
const maxEvent = 64 << 20

// Events reads the body of a watch.
type Events struct {
	frames *bufio.Scanner
	parse  func(frame []byte) (watch.EventType, Object, error)
}

// NewEvents returns a reader for a body of the given content type.
func NewEvents(body io.Reader, contentType string) *Events {
	e := &Events{frames: bufio.NewScanner(body), parse: jsonEvent}
	e.frames.Buffer(make([]byte, 32<<10), maxEvent)
	if e.frames.Split(splitLines); strings.Contains(contentType, "protobuf") {
		e.frames.Split(splitLengths)
		e.parse = protoEvent
	}
	return e
}

// Next returns the next event, whose data is valid until the following call.
// The error is io.EOF only if the body ended between two events.
func (e *Events) Next() (watch.EventType, Object, error) {
	for e.frames.Scan() {
		if frame := e.frames.Bytes(); len(bytes.TrimSpace(frame)) > 0 {
			return e.parse(frame)
		}
	}
	return "", Object{}, cmp.Or(e.frames.Err(), io.EOF)
}

// splitLines is bufio.ScanLines, but refuses a last line that was cut short.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	advance, line, err = bufio.ScanLines(data, atEOF)
	if len(bytes.TrimSpace(line)) > 0 && data[advance-1] != '\n' && !json.Valid(line) {
		return 0, nil, io.ErrUnexpectedEOF
	}
	return advance, line, err
}

// splitLengths splits frames that each start with their length, in four bytes.
func splitLengths(data []byte, atEOF bool) (advance int, frame []byte, err error) {
	if len(data) >= 4 {
		if size := binary.BigEndian.Uint32(data); size > maxEvent {
			return 0, nil, fmt.Errorf("watch event of %d bytes: %w", size, errMalformed)
		} else if end := 4 + int(size); end <= len(data) {
			return end, data[4:end], nil
		}
	}
	if atEOF && len(data) > 0 {
		err = io.ErrUnexpectedEOF
	}
	return 0, nil, err
}

func protoEvent(frame []byte) (watch.EventType, Object, error) {
	eventType, extension, eventErr := pair(frame)
	raw, _, extensionErr := pair(extension)
	o, err := ParseObject(raw)
	return watch.EventType(eventType), o, cmp.Or(eventErr, extensionErr, err)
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
