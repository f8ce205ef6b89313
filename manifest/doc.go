// Package manifest reads Kubernetes objects from files, folders, URLs, readers
// and Go values. It needs no cluster.
//
// Values mean what they mean to kubectl. Each object knows the file and line
// that it came from. No document is dropped silently, and text whose meaning is
// in doubt is refused, since to a run that prunes a lost document is a deletion.
package manifest
