// Package thole is one Kubernetes client for every kind and every Go type.
//
// [Connect] finds a cluster as kubectl does. [For], [ForKind] and [ForGVK]
// return a [Resource], a handle with the same verbs for built-in types, your
// own structs and unstructured objects. There is no scheme to fill and no REST
// mapper to keep fresh.
//
// The packages above this one build on the same [Client]: apply for manifests,
// live for watches, status for readiness, podio for logs and tunnels, and
// interop for code that wants client-go.
package thole
