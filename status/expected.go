package status

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/internal/wire/backoff"
	"github.com/thole-dev/thole/internal/wire/builtin"
	"github.com/thole-dev/thole/internal/wire/conn"
	"github.com/thole-dev/thole/internal/wire/crd"
	"github.com/thole-dev/thole/internal/wire/nested"
)

// optionalAnnotation, set to "optional" on a custom resource or on its CRD, says that no controller need report on it.
const optionalAnnotation = "thole.dev/status"

// expectation is what a kind's CRD leads one to expect of its objects' status.
type expectation struct {
	// reports means that a controller is meant to say how each object is doing.
	reports bool
	// conditions are those that the kind's printer columns show as its readiness.
	conditions []string

	pending bool  // the lookup is under way
	err     error // why the last lookup failed
}

// mayStaySilent lists the widely used kinds whose CRDs declare a status that, in a usual setup, nobody writes.
func mayStaySilent(obj *unstructured.Unstructured) bool {
	kind := obj.GroupVersionKind()
	return obj.GetAnnotations()[optionalAnnotation] == "optional" ||
		strings.HasSuffix(kind.Group, ".istio.io") ||
		kind.Group == "configuration.konghq.com" && strings.HasSuffix(kind.Kind, "Plugin") ||
		strings.HasSuffix(kind.Kind, "ProviderConfig") || // Crossplane's, of every provider
		isOCIHelmRepository(obj)
}

// isOCIHelmRepository finds Flux's one source that is only data, though its CRD gives it a status by default.
func isOCIHelmRepository(obj *unstructured.Unstructured) bool {
	return obj.GroupVersionKind().Group == "source.toolkit.fluxcd.io" && obj.GetKind() == "HelmRepository" && nested.Text(obj.Object, "spec", "type") == "oci"
}

// needsExpectation reports whether only its CRD can tell that an object has reported all that it should.
func needsExpectation(obj *unstructured.Unstructured) bool {
	_, hasReady := findCondition(obj, "Ready")
	return !hasReady && builtin.Custom(obj.GroupVersionKind()) && !mayStaySilent(obj)
}

// unreported returns why a custom resource, of which nothing bad is known, is not known to be ready either.
// It returns "" if it is. The first object of a kind starts a lookup, after which the kind is judged again.
func (w *waiter) unreported(it *item) string {
	obj := it.object
	if !needsExpectation(obj) {
		return ""
	}
	if _, asked := w.expectations[obj.GroupVersionKind()]; !asked {
		w.expectations[obj.GroupVersionKind()] = expectation{pending: true}
		w.lookUpExpectation(it.kind, obj, 1)
	}
	expected, silent := w.expectations[obj.GroupVersionKind()], isEmpty(obj.Object["status"])
	switch {
	case expected.pending:
		return "reading its CRD"
	case silent && expected.err != nil:
		return "it has no status, and whether it should have one cannot be read: " + expected.err.Error()
	case silent && expected.reports:
		return "no controller has written its status yet"
	}
	for _, name := range expected.conditions {
		if _, found := findCondition(obj, name); !found {
			return "its controller has not reported the condition " + name + " yet"
		}
	}
	return ""
}

func (w *waiter) lookUpExpectation(kind thole.Kind, obj *unstructured.Unstructured, attempt int) {
	w.spawn(func() {
		expected, err := expectationOf(w.work, w.client, kind, obj)
		expected.err = err
		w.post(func() {
			w.expectations[obj.GroupVersionKind()] = expected
			w.judgeAgain(kind.GroupKind())
			// The schema of a new CRD is published a moment after the kind is served.
			if err != nil && !conn.Denied(err) {
				pause := backoff.Policy{First: 200 * time.Millisecond, Max: 10 * time.Second}.Pause(attempt, err)
				w.after(pause, func() { w.lookUpExpectation(kind, obj, attempt+1) })
			}
		})
	})
}

// expectationOf reads the kind's CRD. A user who may not gets the same facts from the
// server's table for obj and from its OpenAPI document, which every user may read.
func expectationOf(ctx context.Context, c *thole.Client, kind thole.Kind, obj *unstructured.Unstructured) (expectation, error) {
	found, err := thole.ForGVK[unstructured.Unstructured](c, builtin.CRD.WithVersion("v1")).Get(ctx, kind.GroupResource().String())
	switch {
	case apierrors.IsNotFound(err): // An extension server serves the kind.
		return expectation{}, nil
	case conn.Denied(err):
		columns, columnsErr := publishedColumns(ctx, c, kind, obj)
		if expected := expect(nil, columns); expected.reports {
			return expected, nil
		}
		schema, err := publishedSchema(ctx, c, kind)
		return expect(schema, nil), cmp.Or(err, columnsErr)
	case err != nil:
		return expectation{}, err
	}
	for _, version := range crd.Served(found.Object) {
		if version.Kind.Version == kind.Version && found.GetAnnotations()[optionalAnnotation] != "optional" {
			return expect(version.Schema, version.Columns), nil
		}
	}
	return expectation{}, nil
}

var readinessColumn = regexp.MustCompile(`^\.status\.conditions\[.*["'](Ready|Available)["']`)

// expect looks for a place in which a controller would say how an object is doing. A status of other
// facts, such as a ServiceMonitor's bindings, tells nothing of readiness and may never be written.
func expect(schema map[string]any, columns []crd.Column) expectation {
	var expected expectation
	for _, column := range columns {
		path, inStatus := strings.CutPrefix(column.Path, ".status.")
		shown := inStatus && (strings.Contains(path, "conditions") || tellsReadiness(path))
		expected.reports = expected.reports || shown || (inStatus || column.Path == "") && tellsReadiness(column.Name)
		if match := readinessColumn.FindStringSubmatch(column.Path); match != nil {
			expected.conditions = append(expected.conditions, match[1])
		}
	}
	for field := range nested.Map(schema, "properties", "status", "properties") {
		expected.reports = expected.reports || tellsReadiness(field)
	}
	return expected
}

// tellsReadiness reports whether a field or column of this name says how an object is doing.
func tellsReadiness(name string) bool {
	all := words(name)
	return len(all) > 0 && (flagWords.Has(all[0]) || phaseWords.Has(all[len(all)-1]) || name == "conditions" || name == "observedGeneration")
}

func publishedColumns(ctx context.Context, c *thole.Client, kind thole.Kind, obj *unstructured.Unstructured) ([]crd.Column, error) {
	response, err := (*conn.Conn)(c).Do(ctx, conn.Request{
		Verb: conn.List, Kind: kind, Namespace: obj.GetNamespace(), Accept: "application/json;as=Table;g=meta.k8s.io;v=v1,application/json",
		Query: url.Values{"fieldSelector": {fields.OneTermEqualSelector("metadata.name", obj.GetName()).String()}, "includeObject": {"None"}},
	})
	if conn.Refused(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var table metav1.Table
	err = json.Unmarshal(response.Body, &table)
	var columns []crd.Column
	for _, column := range table.ColumnDefinitions {
		// The server describes a column by its path, unless the CRD has a description.
		_, path, _ := strings.Cut(column.Description, "(in JSONPath format): ")
		columns = append(columns, crd.Column{Name: column.Name, Path: path})
	}
	return columns, err
}

func publishedSchema(ctx context.Context, c *thole.Client, kind thole.Kind) (map[string]any, error) {
	data, err := c.OpenAPIV3(ctx, kind.GroupVersionKind().GroupVersion())
	if err != nil {
		return nil, err
	}
	var document map[string]any
	if err := json.Unmarshal(data, &document); err != nil {
		return nil, err
	}
	schemas := nested.Map(document, "components", "schemas")
	for name := range schemas {
		if slices.ContainsFunc(nested.Maps(schemas, name, "x-kubernetes-group-version-kind"), func(k map[string]any) bool { return k["group"] == kind.Group && k["kind"] == kind.Kind }) {
			return nested.Map(schemas, name), nil
		}
	}
	return nil, fmt.Errorf("the server publishes no schema for %s", kind)
}
