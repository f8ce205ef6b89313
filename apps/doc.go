// Package apps reads Flux's and Argo CD's files as applications, and expands each to its objects. It writes nothing,
// and needs neither tool's CRDs or controllers.
//
// [Entry] is the application at which a repository begins. [Expand] gives one application's objects, and the applications
// that it declares. [Walk] does that for all of them.
package apps
