package gitops_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/thole-dev/thole/gitops"
	"github.com/thole-dev/thole/internal/testkit"
	"github.com/thole-dev/thole/internal/testkit/gittest"
)

// webhookSecret ends as a file does.
func webhookSecret(context.Context) (string, error) { return "token\r\n", nil }

// post sends a webhook as GitLab does, and returns the code of the reply.
func (r *running) post(token string) int {
	request, reply := httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/fetch", nil), httptest.NewRecorder()
	request.Header.Set("X-Gitlab-Token", token)
	r.Handler().ServeHTTP(reply, request)
	return reply.Code
}

func TestASignedWebhookStartsAFetchOnWhicheverReplicaItReaches(t *testing.T) {
	t.Parallel()
	s, repository := newScene(t), gittest.New(t)
	repository.Push(files{"a.yaml": configMap("a", "1")})
	opts := gitops.Options{Interval: time.Hour, WebhookSecret: webhookSecret}
	leader := s.run(gitops.Git{URL: repository.Bare}, opts)
	s.await("a", "1")
	standby := s.run(gitops.Git{URL: repository.Bare}, opts)
	for value, replica := range map[string]*running{"2": leader, "3": standby} {
		repository.Push(files{"a.yaml": configMap("a", value)})
		testkit.Equal(t, "a wrong token", replica.post("guess"), http.StatusUnauthorized)
		testkit.Equal(t, "the token", replica.post("token"), http.StatusAccepted)
		s.await("a", value)
	}
	testkit.Equal(t, "the standby's rounds", standby.count(), 0)
	testkit.Equal(t, "without a secret", s.run(gitops.Git{URL: repository.Bare}, gitops.Options{}).post(""), http.StatusForbidden)
}
