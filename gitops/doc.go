// Package gitops keeps a set of objects in a cluster matched to a folder or a git repository.
//
// A [Syncer] applies its [Source] on an interval and prunes what left it. Between
// fetches it watches the set's members, and undoes other writers' changes within seconds.
// A source that cannot be fetched or read changes nothing. What came of the last round is
// stored with the set, where [ReadStatus] finds it, and raised as Events.
//
// With [Options.Apps], the source is a Flux or Argo CD repository, and each of its applications is kept as a set.
package gitops
