package apply_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/manifest"
)

func annotatedDoc(kind, name, annotations string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: %s, metadata: {name: %s, annotations: {%s}}}", kind, name, annotations)
}

func TestOrderIsThatOfARun(t *testing.T) {
	s := newScene(t)
	documents := []string{
		annotatedDoc("ConfigMap", "after", "helm.sh/hook: post-install"),
		annotatedDoc("ConfigMap", "late", "thole.dev/wave: '2'"),
		annotatedDoc("ConfigMap", "between", "argocd.argoproj.io/hook: Sync, argocd.argoproj.io/sync-wave: '1'"),
		annotatedDoc("ConfigMap", "needy", "config.kubernetes.io/depends-on: '/namespaces/$NS/Secret/needed, /Namespace/default'"),
		deploymentDoc("", ""),
		annotatedDoc("Secret", "needed", ""),
		annotatedDoc("ConfigMap", "early", "argocd.argoproj.io/sync-wave: '-1'"),
		annotatedDoc("ConfigMap", "before-b", "helm.sh/hook: pre-install"),
		annotatedDoc("ConfigMap", "before-a", "helm.sh/hook: pre-install"),
		annotatedDoc("ConfigMap", "before-light", "helm.sh/hook: pre-install, helm.sh/hook-weight: '-5'"),
		annotatedDoc("Namespace", "$NS-more", ""),
	}
	ordered, err := apply.Order(s.load(append([]string{annotatedDoc("ConfigMap", "check", "helm.sh/hook: test")}, documents...)...), s.ns)
	s.must(err)
	var got, planned []string
	for _, o := range ordered {
		got = append(got, o.GetName())
	}
	for _, change := range s.plan(asSet(), documents...).Changes {
		planned = append(planned, change.Name)
	}
	testkit.Equal(t, "order", strings.Join(got, " "), s.expand("$NS-more before-light before-a before-b early needed needy web between late after check"))
	testkit.Equal(t, "the order of a run", strings.Join(planned, " ")+" check", strings.Join(got, " "))
}

func TestOrderNamesWhatCannotBeOrdered(t *testing.T) {
	t.Parallel()
	order := func(documents ...string) error {
		_, err := apply.Order(testkit.Must(manifest.Load([]byte(strings.Join(documents, "\n---\n")))), "")
		return err
	}
	err := order(annotatedDoc("ConfigMap", "a", "config.kubernetes.io/depends-on: /Secret/b"), annotatedDoc("Secret", "b", "config.kubernetes.io/depends-on: /ConfigMap/a"))
	if _, placed := errors.AsType[*apply.ObjectError](err); !placed || !errors.Is(err, apply.ErrCycle) {
		t.Errorf("a cycle: %v", err)
	}
	if err := order(annotatedDoc("ConfigMap", "a", "thole.dev/wave: soon")); err == nil || !strings.Contains(err.Error(), "<bytes>:1") {
		t.Errorf("a wave that is no number: %v", err)
	}
}
