package manifest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

func (l *loading) addURL(ctx context.Context, address string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return &Error{Err: fmt.Errorf("invalid URL: %w", withoutURL(err))}
	}
	// A password or a signed query must not reach messages and results.
	shown := url.URL{Scheme: request.URL.Scheme, Host: request.URL.Host, Path: request.URL.Path}
	client := l.HTTPClient
	if client == nil {
		client = &http.Client{Timeout: time.Minute, CheckRedirect: checkRedirect}
	}
	_, err = l.addText(ctx, shown.String(), func() (io.ReadCloser, error) { return fetch(client, request) })
	return err
}

func fetch(client *http.Client, request *http.Request) (io.ReadCloser, error) {
	response, err := client.Do(request)
	if err != nil {
		return nil, withoutURL(err)
	}
	if response.StatusCode != http.StatusOK {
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
	return struct {
		io.Reader
		io.Closer
	}{body, response.Body}, nil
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

func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
