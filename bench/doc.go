// Package bench holds what needs thole's peers as libraries: the benchmarks,
// each in a folder of its own, and the test of Helm's SDK. It is a separate
// module so that thole's users do not depend on those peers.
package bench
