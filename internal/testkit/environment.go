package testkit

import (
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
)

// Slow skips a test under -short. The helpers that start a cluster do so themselves.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out slow tests, and those that need a cluster")
	}
}

// SkipExamplesIfShort is for the TestMain of a package whose examples need a
// cluster, since an example cannot skip itself. It reports whether they are skipped.
func SkipExamplesIfShort() bool {
	flag.Parse()
	if !testing.Short() {
		return false
	}
	pattern := "^Example"
	if given := flag.Lookup("test.skip").Value.String(); given != "" {
		pattern += "|" + given
	}
	return flag.Set("test.skip", pattern) == nil
}

// Corpus returns the folder of real projects' manifests. It skips the test if there is none, and under -short.
func Corpus(t testing.TB) string {
	t.Helper()
	Slow(t)
	return variable(t, "THOLE_CORPUS")
}

// Peer returns the path of kubectl, helm, flux or sops. It skips the test if there is none, and under -short.
func Peer(t testing.TB, program string) string {
	t.Helper()
	Slow(t)
	return filepath.Join(variable(t, "THOLE_PEERS"), program)
}

func variable(t testing.TB, name string) string {
	t.Helper()
	value := os.Getenv(name)
	if value == "" {
		t.Skip(name + " is not set")
	}
	return value
}

// KubeconfigIn returns the path of a copy of a kubeconfig, with another default namespace.
func KubeconfigIn(t testing.TB, original, namespace string) string {
	t.Helper()
	config, err := clientcmd.LoadFromFile(original)
	Check(t, err)
	config.Contexts[config.CurrentContext].Namespace = namespace
	path := filepath.Join(t.TempDir(), "kubeconfig")
	Check(t, clientcmd.WriteToFile(*config, path))
	return path
}

// Size returns the number in an environment variable that makes a test longer, or else usual.
func Size(t testing.TB, name string, usual int) int {
	t.Helper()
	if os.Getenv(name) == "" {
		return usual
	}
	n, err := strconv.Atoi(os.Getenv(name))
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return n
}
