package gitops_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/thole-dev/thole"
	"github.com/thole-dev/thole/apply"
	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/gittest"
	"github.com/thole-dev/thole/internal/testkit/registrytest"
	"github.com/thole-dev/thole/manifest"
	"github.com/thole-dev/thole/manifest/chart"
	"github.com/thole-dev/thole/release"
	"github.com/thole-dev/thole/sandbox/sandboxtest"
)

var chartFiles = map[string]string{
	"app/Chart.yaml":  "{apiVersion: v2, name: app, version: 1.0.0}",
	"app/values.yaml": "colour: grey",
	"app/templates/all.yaml": configMap("colour", "{{ required `the colour is missing` .Values.colour }}") + configMap("random", "{{ randAlphaNum 16 }}") +
		configMap("version", "{{ .Chart.Version }}") + configMap("found", "{{ (lookup `v1` `ConfigMap` .Release.Namespace `given`).data | default dict | len }}"),
	"values.yaml": "colour: red",
}

func writeFiles(t *testing.T, dir string, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		testkit.Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)))
	}
	return dir
}

func (s *scene) chart(path string, values ...string) *gitops.Chart {
	return &gitops.Chart{
		Client: s.client, Source: chart.Source{Chart: path}, Values: chart.Values{Files: values},
		Loader: chart.Loader{Isolated: true, CacheDir: s.TempDir()}, Release: release.Options{Render: chart.Options{Release: "s"}},
	}
}

func (r *running) awaitRounds(s *scene, more int) {
	s.Helper()
	wanted := r.count() + more
	s.eventually("more rounds", func() bool { return r.count() >= wanted })
}

func TestAChartIsRenderedOnlyWhenItsInputChanges(t *testing.T) {
	t.Parallel()
	s, dir := newScene(t), writeFiles(t, t.TempDir(), chartFiles)
	source := func() *gitops.Chart { return s.chart(filepath.Join(dir, "app"), filepath.Join(dir, "values.yaml")) }
	r := s.run(source(), gitops.Options{Interval: 50 * time.Millisecond, NoElection: true})
	s.await("found", "0")
	r.awaitRounds(s, 3)
	random, first := s.value("random"), s.status().Revision
	testkit.Equal(t, "the revision starts with the version", strings.HasPrefix(first, "1.0.0@"), true)
	s.edit("random", `{"data": {"k": "drifted"}}`)
	s.await("random", random)

	r.stop()
	r = s.run(source(), gitops.Options{Interval: 50 * time.Millisecond, NoElection: true})
	r.awaitRounds(s, 2)
	s.expect("random", random, "colour", "red")
	testkit.Equal(t, "the revision after a restart", s.status().Revision, first)

	writeFiles(t, dir, map[string]string{"values.yaml": "colour: ''"})
	s.awaitError("all.yaml:5: the colour is missing")
	s.expect("random", random, "colour", "red")
	writeFiles(t, dir, map[string]string{"values.yaml": ""})
	s.awaitError("values.yaml: there is nothing in it")
	s.expect("colour", "red")
	writeFiles(t, dir, map[string]string{"values.yaml": "# The defaults are meant."})
	s.await("colour", "grey")
	writeFiles(t, dir, map[string]string{"values.yaml": "colour: blue"})
	s.await("colour", "blue")
	testkit.Must(thole.For[corev1.ConfigMap](s.admin).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "given"}, Data: map[string]string{"k": "v"}}))
	s.await("found", "1")
	r.awaitRounds(s, 2)
	history := testkit.Must(apply.History(t.Context(), s.admin, "", "s"))
	testkit.Equal(t, "revisions", len(history), 4)
	testkit.Equal(t, "chart", history[3].Source.Chart+" "+history[3].Source.Version, "app 1.0.0")
}

func TestARunningSyncKeepsRandomValuesWithoutAHistory(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	r := s.run(s.chart(filepath.Join(writeFiles(t, t.TempDir(), chartFiles), "app")), gitops.Options{Interval: 50 * time.Millisecond, NoElection: true, History: -1})
	r.awaitRounds(s, 1)
	random := s.value("random")
	r.awaitRounds(s, 3)
	s.expect("random", random, "colour", "grey")
}

func TestAChartFollowsItsRangeOfVersions(t *testing.T) {
	t.Parallel()
	registry, s, app := registrytest.Start(t), newScene(t), filepath.Join(writeFiles(t, t.TempDir(), chartFiles), "app")
	registry.PushChart(t, app, "charts")
	source := s.chart("oci://" + registry.Host + "/charts/app")
	source.Source.Version = "^1"
	s.run(source, gitops.Options{Interval: 200 * time.Millisecond, NoElection: true})
	s.await("version", "1.0.0")
	registry.PushChart(t, app, "charts", "--version", "2.0.0")
	registry.PushChart(t, app, "charts", "--version", "1.1.0")
	s.await("version", "1.1.0")
}

func TestAChartAndItsValuesComeFromGit(t *testing.T) {
	t.Parallel()
	s, repository := newScene(t), gittest.New(t)
	repository.Push(chartFiles)
	source := s.chart("./app", "values.yaml")
	source.Git = &gitops.Git{URL: "file://" + repository.Bare}
	syncs := func() { testkit.Must(s.once(source, gitops.Options{})) }
	syncs()
	random := s.value("random")
	syncs()
	repository.Push(map[string]string{"README.md": "Another file."})
	syncs()
	s.expect("random", random, "colour", "red")
	repository.Push(map[string]string{"values.yaml": "colour: blue"})
	syncs()
	s.expect("colour", "blue")

	outside := s.chart("app", filepath.Join(writeFiles(t, t.TempDir(), chartFiles), "values.yaml"))
	outside.Git = source.Git
	if _, err := s.once(outside, gitops.Options{}); !errors.Is(err, manifest.ErrOutside) {
		t.Errorf("values outside the commit: %v", err)
	}
	if _, err := s.once(source, gitops.Options{Set: "other"}); err == nil || !strings.Contains(err.Error(), "the chart is for the set s") {
		t.Errorf("another set: %v", err)
	}
}

func TestASyncTakesAReleaseFromHelmOnlyIfAsked(t *testing.T) {
	t.Parallel()
	s, app := newScene(t), filepath.Join(writeFiles(t, t.TempDir(), chartFiles), "app")
	helm := func(args ...string) string {
		return string(testkit.Helm(t, append(args, "--namespace", s.admin.Namespace(), "--kubeconfig", sandboxtest.Kubeconfig(t))...))
	}
	helm("install", "s", app)
	random := s.value("random")
	if _, err := s.once(s.chart(app), gitops.Options{}); !errors.Is(err, release.ErrInHelm) {
		t.Errorf("unasked: %v", err)
	}
	source := s.chart(app)
	source.Release.FromHelm = true
	for range 2 {
		testkit.Must(s.once(source, gitops.Options{}))
	}
	s.expect("random", random)
	testkit.Equal(t, "Helm's releases", helm("list", "--short"), "")
}
