package gitops

import (
	"net/http"
	"strings"
	"testing"
	"time"
)

// The signatures are the examples of GitHub's manual and of the Standard Webhooks libraries.
func TestWhichRequestsAreSigned(t *testing.T) {
	const (
		hubSecret, hubBody = "It's a Secret to Everybody", "Hello, World!"
		labSecret, labBody = "whsec_" + "MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", `{"test": 2432232314}`
	)
	hub := http.Header{"X-Hub-Signature-256": {"sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}}
	lab := http.Header{
		"Webhook-Id": {"msg_p5jXN8AQM9LWM0D4loKWxJek"}, "Webhook-Timestamp": {"1614265330"},
		"Webhook-Signature": {"v1,b2xk v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="},
	}
	for name, c := range map[string]struct {
		header       http.Header
		body, secret string
		age          time.Duration
		signed       bool
	}{
		"GitHub":                        {hub, hubBody, hubSecret, 0, true},
		"GitHub, another body":          {hub, hubBody + " ", hubSecret, 0, false},
		"GitHub, another secret":        {hub, hubBody, "other", 0, false},
		"a signing token":               {lab, labBody, labSecret, time.Minute, true},
		"a signing token, another body": {lab, "{}", labSecret, 0, false},
		"a signing token, replayed":     {lab, labBody, labSecret, time.Hour, false},
		"a secret token":                {http.Header{"X-Gitlab-Token": {"token"}}, "", "token", 0, true},
		"a secret token and a signature": {
			http.Header{"X-Gitlab-Token": {"token"}, "Webhook-Signature": {"v1,b2xk"}}, "", "token", 0, true,
		},
		"a part of a secret token": {http.Header{"X-Gitlab-Token": {"tok"}}, "", "token", 0, false},
		"nothing":                  {http.Header{}, "", "token", 0, false},
	} {
		if err := checkSignature(c.header, strings.NewReader(c.body), c.secret, time.Unix(1614265330, 0).Add(c.age)); (err == nil) != c.signed {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
