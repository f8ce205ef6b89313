package gitfetch

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
)

func (r Remote) fetchHTTP(ctx context.Context, endpoint *transport.Endpoint, ref, have string) (*Commit, error) {
	user, password := endpoint.User, endpoint.Password
	endpoint.User, endpoint.Password, endpoint.Path = "", "", strings.TrimSuffix(endpoint.Path, "/")
	if r.Token != nil {
		token, err := r.Token(ctx)
		if err != nil {
			return nil, fmt.Errorf("read the token: %w", err)
		}
		// The hosts that take a token as a password either want this user or ignore it.
		user, password = cmp.Or(user, "x-access-token"), strings.TrimSpace(token)
		if password == "" {
			return nil, errors.New("the token is empty")
		}
	}
	var auth transport.AuthMethod
	if user != "" || password != "" {
		if endpoint.Protocol == "http" && !isLoopback(endpoint.Host) {
			return nil, errors.New("credentials are not sent over plain http; use https")
		}
		auth = &githttp.BasicAuth{Username: user, Password: password}
	}
	s, err := newHTTPSession(r.HTTPClient, endpoint, auth)
	if err != nil {
		return nil, err
	}
	commit, err := fetch(ctx, s, ref, have)
	if err == nil {
		return commit, nil
	}
	err = explainHTTP(err, auth != nil)
	if auth == nil {
		return nil, err
	}
	// A server may echo what it was sent.
	hide := strings.NewReplacer(cmp.Or(password, user), "***", base64.StdEncoding.EncodeToString([]byte(user+":"+password)), "***")
	if message := hide.Replace(err.Error()); message != err.Error() {
		err = errors.New(message)
	}
	return nil, err
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return host == "localhost" || err == nil && address.IsLoopback()
}

// explainHTTP leaves out the body of a refusal, which is often a whole web page.
func explainHTTP(err error, sentCredentials bool) error {
	if unexpected, ok := errors.AsType[*plumbing.UnexpectedError](err); ok {
		err = unexpected.Err
	}
	refused := errors.Is(err, transport.ErrAuthenticationRequired) || errors.Is(err, transport.ErrAuthorizationFailed)
	switch {
	case refused && sentCredentials:
		return fmt.Errorf("%w: the token is wrong, has expired or may not read this repository", ErrRefused)
	case refused:
		return fmt.Errorf("%w: the repository needs a token", ErrRefused)
	case errors.Is(err, transport.ErrRepositoryNotFound):
		return errors.New("there is no such repository, or it is private and needs a token that may read it")
	}
	if answer, ok := errors.AsType[*githttp.Err](err); ok {
		return fmt.Errorf("the server answered %s", answer.Response.Status)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
