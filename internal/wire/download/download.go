// Package download fetches manifests over HTTP and HTTPS.
package download

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Client returns a client that gives up after a minute, and follows no redirect from https to http.
func Client(transport http.RoundTripper) *http.Client {
	return &http.Client{Transport: transport, Timeout: time.Minute, CheckRedirect: checkRedirect}
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	if via[len(via)-1].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("refused a redirect from https to http")
	}
	return nil
}

// Name returns the address without its password and its query, which may be signed.
func Name(address *url.URL) string {
	return (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
}

// ErrNotModified answers a request with If-None-Match.
var ErrNotModified = errors.New("the server answered that nothing has changed")

// Body is that of a reply.
type Body struct {
	io.Reader
	io.Closer
	// Tag is the reply's ETag, if it has one.
	Tag string
}

// Open returns the body of a successful reply that is not a web page.
func Open(client *http.Client, request *http.Request) (*Body, error) {
	response, err := client.Do(request)
	if err != nil {
		return nil, WithoutURL(err)
	}
	if response.StatusCode == http.StatusNotModified {
		return nil, errors.Join(ErrNotModified, response.Body.Close())
	} else if response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("the server answered %s", response.Status), response.Body.Close())
	}
	body := bufio.NewReader(response.Body)
	start, err := body.Peek(512)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, response.Body.Close())
	}
	if strings.HasPrefix(http.DetectContentType(start), "text/html") {
		return nil, errors.Join(errors.New("this is a web page, not a manifest; use the address of the raw file"), response.Body.Close())
	}
	return &Body{body, response.Body, response.Header.Get("ETag")}, nil
}

// WithoutURL returns the cause of a [url.Error], whose own message quotes the whole address.
func WithoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
