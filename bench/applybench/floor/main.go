// Floor does the least that applying a file can cost, for tools to be measured
// against. It knows no more about kinds than the fleet needs.
//
//	floor apply NAME FILE   32 bare server-side applies at a time, Namespaces first
//	floor list NAME FILE    parse the file, and list metadata once per kind
//
// NAME is a label by which list finds what apply wrote.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"
)

const inFlight = 32

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 || os.Args[1] != "apply" && os.Args[1] != "list" {
		log.Fatal("usage: floor apply|list NAME FILE")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func run(action, name, file string) error {
	objects, err := parse(file)
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	s := server{client, config.Host}
	if action == "list" {
		return s.list(name, objects)
	}
	var namespaces, others []*unstructured.Unstructured
	for _, o := range objects {
		if o.GetKind() == "Namespace" {
			namespaces = append(namespaces, o)
		} else {
			others = append(others, o)
		}
	}
	if err := s.apply(name, namespaces); err != nil {
		return err
	}
	return s.apply(name, others)
}

func parse(file string) ([]*unstructured.Unstructured, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	documents := bytes.Split(text, []byte("---\n"))[1:]
	objects := make([]*unstructured.Unstructured, len(documents))
	var parsers errgroup.Group
	parsers.SetLimit(runtime.GOMAXPROCS(0))
	for i, document := range documents {
		objects[i] = &unstructured.Unstructured{}
		parsers.Go(func() error { return yaml.Unmarshal(document, &objects[i].Object) })
	}
	return objects, parsers.Wait()
}

type server struct {
	client *http.Client
	url    string
}

func (s server) apply(name string, objects []*unstructured.Unstructured) error {
	var writes errgroup.Group
	writes.SetLimit(inFlight)
	for _, o := range objects {
		writes.Go(func() error {
			if err := unstructured.SetNestedField(o.Object, name, "metadata", "labels", "floor"); err != nil {
				return err
			}
			body, err := json.Marshal(o.Object)
			if err != nil {
				return err
			}
			path := collection(o, o.GetNamespace()) + "/" + o.GetName() + "?fieldManager=floor"
			return s.send(http.MethodPatch, path, http.Header{"Content-Type": {"application/apply-patch+yaml"}}, body)
		})
	}
	return writes.Wait()
}

func (s server) list(name string, objects []*unstructured.Unstructured) error {
	const metadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	paths := map[string]bool{}
	for _, o := range objects {
		paths[collection(o, "")] = true
	}
	var lists errgroup.Group
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		lists.Go(func() error {
			return s.send(http.MethodGet, path+"?labelSelector=floor%3D"+name, http.Header{"Accept": {metadata}}, nil)
		})
	}
	return lists.Wait()
}

func collection(o *unstructured.Unstructured, namespace string) string {
	path := "/apis/" + o.GetAPIVersion()
	if o.GetAPIVersion() == "v1" {
		path = "/api/v1"
	}
	if namespace != "" {
		path += "/namespaces/" + namespace
	}
	return path + "/" + strings.ToLower(o.GetKind()) + "s"
}

func (s server) send(method, path string, header http.Header, body []byte) error {
	req, err := http.NewRequest(method, s.url+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = header
	resp, err := s.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s", method, path, resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
