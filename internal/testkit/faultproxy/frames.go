package faultproxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

// pieces returns a function that reads whatever has arrived.
func pieces(r io.Reader) func() ([]byte, error) {
	buffer := make([]byte, 32<<10)
	return func() ([]byte, error) {
		n, err := r.Read(buffer)
		return bytes.Clone(buffer[:n]), err
	}
}

// events returns a function that reads one whole watch event, so that another
// can be put after it.
func events(r io.Reader, contentType string) func() ([]byte, error) {
	in := bufio.NewReader(r)
	if !isProtobuf(contentType) {
		return func() ([]byte, error) { return in.ReadBytes('\n') }
	}
	return func() ([]byte, error) {
		length, err := in.Peek(4)
		if err != nil {
			return nil, err
		}
		frame := make([]byte, 4+binary.BigEndian.Uint32(length))
		n, err := io.ReadFull(in, frame)
		return frame[:n], err
	}
}

func isProtobuf(contentType string) bool {
	return strings.HasPrefix(contentType, runtime.ContentTypeProtobuf)
}

// writeExpired writes the event with which a server ends a watch that has fallen too far behind.
func writeExpired(w io.Writer, contentType string) error {
	status := expiredStatus()
	event := metav1.WatchEvent{Type: "ERROR"}
	if !isProtobuf(contentType) {
		event.Object.Object = &status
		return json.NewEncoder(w).Encode(event)
	}
	var err error
	if event.Object.Raw, err = runtime.Encode(protobuf.NewSerializer(nil, nil), &status); err != nil {
		return err
	}
	frame, err := event.Marshal()
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
	return err
}
