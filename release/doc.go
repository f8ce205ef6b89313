// Package release deploys charts as sets, and moves releases between Helm and thole.
//
// [Prepare] gives the objects and options for one run of package apply. It looks at the set's
// history, so that a chart sees an install or an upgrade as it would under Helm, and so that
// an unchanged chart changes nothing, whatever random values it makes.
//
// [Import] makes a set of a release that Helm has installed, and [Export] hands a set to Helm.
package release
