// Package apply makes a cluster match a list of objects.
//
// [Run] orders the objects by what they need, sends those that changed as
// server-side applies, prunes what has left their set, and waits for readiness.
// [NewPlan] shows what it would do, and [Delete] and [DeleteSet] undo it.
//
// Nothing is deleted unless an option asks for it, and nothing that holds data
// unless [Options.AllowDataLoss] is set too. The rules are in docs/applying.md and docs/releases.md.
package apply
