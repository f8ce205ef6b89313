package gitops

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/thole-dev/thole/internal/wire/election"
)

const (
	// maxWebhookBody is the most that GitHub and GitLab send.
	maxWebhookBody = 25 << 20
	// maxWebhookAge bounds the replay of a request that is signed with its time.
	maxWebhookAge  = 5 * time.Minute
	webhookTimeout = 30 * time.Second
)

var errUnsigned = errors.New("the request is not signed with the webhook's secret")

// serveFetch takes nothing from the request's body, so a webhook can only hasten what the interval would bring.
func (s *Syncer) serveFetch(w http.ResponseWriter, r *http.Request) {
	if s.opts.WebhookSecret == nil {
		http.Error(w, "this sync has no webhook secret", http.StatusForbidden)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), webhookTimeout)
	defer cancel()
	secret, err := s.opts.WebhookSecret(ctx)
	if secret = strings.TrimSpace(strings.TrimPrefix(secret, "\uFEFF")); err == nil && secret == "" {
		err = errors.New("it is empty")
	}
	if err != nil {
		s.log.Error("cannot read the webhook's secret", "error", err.Error())
		http.Error(w, "the webhook's secret cannot be read", http.StatusInternalServerError)
		return
	}
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(webhookTimeout)) // Not every server has deadlines.
	if err := checkSignature(r.Header, http.MaxBytesReader(w, r.Body, maxWebhookBody), secret, time.Now()); err != nil {
		code := http.StatusUnauthorized
		if _, large := errors.AsType[*http.MaxBytesError](err); large {
			code = http.StatusRequestEntityTooLarge
		}
		http.Error(w, err.Error(), code)
		return
	}
	if s.opts.NoElection || s.leading.Load() {
		signal(s.called)
	} else if err := election.Call(ctx, s.client, s.lease()); err != nil {
		s.log.Warn("cannot pass a webhook on to the leader", "error", err.Error())
		http.Error(w, "the leader cannot be reached", http.StatusServiceUnavailable)
		return
	}
	w.WriteHeader(http.StatusAccepted)
	fmt.Fprintln(w, "fetching")
}

// checkSignature accepts GitHub's signature, GitLab's signing token, which follows Standard Webhooks, and GitLab's secret token.
func checkSignature(header http.Header, body io.Reader, secret string, now time.Time) error {
	var wanted string
	var offered []string
	key, notBase64 := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	switch {
	case header.Get("X-Hub-Signature-256") != "":
		sum, err := sign([]byte(secret), body)
		if err != nil {
			return err
		}
		wanted, offered = "sha256="+hex.EncodeToString(sum), header.Values("X-Hub-Signature-256")
	case header.Get("Webhook-Signature") != "" && strings.HasPrefix(secret, "whsec_") && notBase64 == nil && len(key) > 0:
		stamp := header.Get("Webhook-Timestamp")
		if seconds, err := strconv.ParseInt(stamp, 10, 64); err != nil || now.Sub(time.Unix(seconds, 0)).Abs() > maxWebhookAge {
			return fmt.Errorf("the request's time is not within %.0f minutes of ours", maxWebhookAge.Minutes())
		}
		sum, err := sign(key, io.MultiReader(strings.NewReader(header.Get("Webhook-Id")+"."+stamp+"."), body))
		if err != nil {
			return err
		}
		wanted, offered = "v1,"+base64.StdEncoding.EncodeToString(sum), strings.Fields(header.Get("Webhook-Signature"))
	default:
		wanted, offered = secret, header.Values("X-Gitlab-Token")
	}
	if !slices.ContainsFunc(offered, func(text string) bool { return hmac.Equal([]byte(text), []byte(wanted)) }) {
		return errUnsigned
	}
	return nil
}

func sign(key []byte, message io.Reader) ([]byte, error) {
	mac := hmac.New(sha256.New, key)
	_, err := io.Copy(mac, message)
	return mac.Sum(nil), err
}
