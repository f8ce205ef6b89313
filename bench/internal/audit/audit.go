// Package audit counts requests from the API server's own log, with no proxy in the way.
package audit

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// policy has the server log a line as each request of the administrator arrives.
const policy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete, Panic]
rules:
- level: Metadata
  users: [admin]
`

// Flags returns those that make an API server keep its log in the folder.
func Flags(dir string) ([]string, error) {
	file := filepath.Join(dir, "policy.yaml")
	flags := []string{"--audit-policy-file=" + file, "--audit-log-path=" + filepath.Join(dir, "audit.log"), "--audit-log-maxsize=100000"}
	return flags, os.WriteFile(file, []byte(policy), 0o600)
}

// Request is a line of the log.
type Request struct {
	Verb, RequestURI, UserAgent string
	ObjectRef                   struct{ Resource, Namespace, Name string }
}

// Writes reports whether the request may change something.
func (r Request) Writes() bool {
	return !slices.Contains([]string{"get", "list", "watch"}, r.Verb) && !strings.Contains(r.RequestURI, "dryRun=")
}

// During returns the requests that arrive while work runs.
func During(dir string, work func() error) (requests []Request, err error) {
	log, err := os.Open(filepath.Join(dir, "audit.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if _, err := log.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	if err := work(); err != nil {
		return nil, err
	}
	for lines := json.NewDecoder(log); lines.More(); {
		var r Request
		if err := lines.Decode(&r); err != nil {
			return nil, fmt.Errorf("the audit log: %w", err)
		}
		requests = append(requests, r)
	}
	return requests, nil
}
