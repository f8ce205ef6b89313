package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"path"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/thole-dev/thole/internal/wire/codec"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// replay measures changes among more pods than the server should have to hold.
// The watch and the replies to patches are generated; discovery is the server's.
func replay(factor int) func(context.Context, *rest.Config, figures) error {
	return func(ctx context.Context, config *rest.Config, f figures) error {
		count := *podCount * factor
		numbers, version := make(map[string]int, count), count
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(r *http.Request) (*http.Response, error) {
				response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {codec.Proto}}}
				switch {
				case r.URL.Query().Has("watch"):
					reader, writer := io.Pipe()
					go func() {
						if err := streamPods(writer, count, numbers); err != nil {
							writer.CloseWithError(err)
						}
					}()
					response.Body = reader
				case r.Method == http.MethodPatch:
					version++
					body, err := codec.EncodeProto(storedPod(numbers[path.Base(r.URL.Path)], version))
					if err != nil {
						return nil, err
					}
					response.Body = io.NopCloser(bytes.NewReader(body))
				default:
					return next.RoundTrip(r)
				}
				return response, nil
			})
		})
		v, err := loadView[corev1.Pod](ctx, config, figures{}, count)
		if err != nil {
			return err
		}
		return measureChanges(ctx, v, f, count, 901)
	}
}

func storedPod(n, version int) *corev1.Pod {
	pod := newPod(n)
	pod.UID, pod.ResourceVersion = newDice(4, n).uid(), fmt.Sprint(version)
	return pod
}

func streamPods(w io.Writer, count int, numbers map[string]int) error {
	out := bufio.NewWriterSize(w, 1<<16)
	send := func(eventType string, pod *corev1.Pod) error {
		raw, err := codec.EncodeProto(pod)
		if err != nil {
			return err
		}
		frame, err := (&metav1.WatchEvent{Type: eventType, Object: runtime.RawExtension{Raw: raw}}).Marshal()
		if err == nil {
			_, err = out.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
		}
		return err
	}
	for n := range count {
		pod := storedPod(n, n+1)
		numbers[pod.Name] = n
		if err := send("ADDED", pod); err != nil {
			return err
		}
	}
	end := metav1.ObjectMeta{ResourceVersion: fmt.Sprint(count), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}
	if err := send("BOOKMARK", &corev1.Pod{ObjectMeta: end}); err != nil {
		return err
	}
	return out.Flush()
}
