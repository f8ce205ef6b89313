package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
)

const (
	thole   = "thole"
	kubectl = "kubectl"
	flux    = "flux"
	helm    = "helm"
	floor   = "floor"
)

// A job is one run of one tool.
type job struct {
	tool  string
	step  step
	name  string // Of the set or the release.
	path  string // Of the manifests.
	chart string // The folder of a chart, to use instead.
	far   bool
	noSet bool
}

// command returns a job's command line. Only thole is made to track and prune
// a set, beside Helm, which always does; no peer has a client-side rate limit.
func (s settings) command(j job) []string {
	verb := "apply"
	if j.step == diff {
		verb = "diff"
	}
	switch j.tool {
	case thole:
		args := []string{filepath.Join(s.programs, "thole"), verb, "-R", "-f", j.path}
		if j.chart != "" {
			args = append(args[:2], "--chart", j.chart)
		}
		if j.noSet {
			return args
		}
		return append(args, "--applyset", j.name, "--prune")
	case kubectl:
		return []string{filepath.Join(s.peers, "kubectl"), verb, "--server-side", "-f", j.path}
	case flux:
		return []string{filepath.Join(s.programs, "fluxapply"), verb, j.name, j.path}
	case helm:
		chart := cmp.Or(j.chart, filepath.Dir(filepath.Dir(j.path)))
		return []string{filepath.Join(s.peers, "helm"), "upgrade", "--install", "--qps=100000", "--burst-limit=100000", j.name, chart}
	default:
		if j.step == unchanged {
			verb = "list"
		}
		return []string{filepath.Join(s.programs, "floor"), verb, j.name, j.path}
	}
}

// writeManifests puts manifests in a chart, so that one file serves every tool, and returns that file.
func writeManifests(dir string, manifests []byte) (string, error) {
	path := filepath.Join(dir, "templates", "manifests.yaml")
	return path, errors.Join(
		os.MkdirAll(filepath.Dir(path), 0o700),
		os.WriteFile(filepath.Join(dir, "Chart.yaml"), []byte("apiVersion: v2\nname: fleet\nversion: 1.0.0\n"), 0o600),
		os.WriteFile(path, manifests, 0o600),
	)
}
