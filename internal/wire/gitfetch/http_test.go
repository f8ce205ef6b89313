package gitfetch

import (
	"errors"
	"net/http"
	"strings"
	"testing"
)

type offline struct{ t *testing.T }

func (o offline) RoundTrip(*http.Request) (*http.Response, error) {
	o.t.Error("a request was made")
	return nil, errors.New("offline")
}

func TestCredentialsNeedHTTPS(t *testing.T) {
	remote := Remote{URL: "http://me:hunter2@git.invalid/a.git", HTTPClient: &http.Client{Transport: offline{t}}}
	if _, err := remote.Fetch(t.Context(), "", ""); err == nil || !strings.Contains(err.Error(), "fetch http://git.invalid/a.git: credentials are not sent") {
		t.Errorf("got %v", err)
	}
}
