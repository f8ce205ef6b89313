package apply_test

import (
	"os/exec"
	"regexp"
	"testing"
)

func TestImportsNoKustomizeGitTerminalOrServer(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	if heavy := regexp.MustCompile(`.*(kustomize|go-git|charm|k8s.io/apiserver|thole/sandbox).*`).FindAllString(string(out), -1); heavy != nil {
		t.Errorf("imports %q", heavy)
	}
}
