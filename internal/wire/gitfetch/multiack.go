package gitfetch

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"

	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
)

// multiAckSession lets a request offer multi_ack, without which Azure DevOps refuses it.
//
// go-git drops that capability from what a server advertises, since it cannot negotiate with it.
// Our requests name no commit that we have, so nothing is negotiated. go-git's own switch is a
// global, which would break the other fetches of the program that links this package.
type multiAckSession struct {
	session
	next       http.RoundTripper
	advertised []byte // the capabilities, as the server sent them
}

func newHTTPSession(client *http.Client, endpoint *transport.Endpoint, auth transport.AuthMethod) (session, error) {
	own := *cmp.Or(client, &http.Client{})
	s := &multiAckSession{next: cmp.Or(own.Transport, http.DefaultTransport)}
	own.Transport = s
	var err error
	s.session, err = githttp.NewClient(&own).NewUploadPackSession(endpoint, auth)
	return s, err
}

// RoundTrip notes the capabilities, which follow a NUL on the line of the first reference.
func (s *multiAckSession) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.next.RoundTrip(request)
	if err != nil || request.Method != http.MethodGet {
		return response, err
	}
	body := bufio.NewReader(response.Body)
	start, _ := body.Peek(body.Size()) // Reading on meets the same error.
	_, line, _ := bytes.Cut(start, []byte{0})
	line, _, _ = bytes.Cut(line, []byte("\n"))
	s.advertised = bytes.Clone(line)
	response.Body = struct {
		io.Reader
		io.Closer
	}{body, response.Body}
	return response, nil
}

func (s *multiAckSession) AdvertisedReferencesContext(ctx context.Context) (*packp.AdvRefs, error) {
	advertised, err := s.session.AdvertisedReferencesContext(ctx)
	for word := range bytes.FieldsSeq(s.advertised) {
		if name := capability.Capability(word); err == nil && (name == capability.MultiACK || name == capability.MultiACKDetailed) {
			err = advertised.Capabilities.Set(name)
		}
	}
	return advertised, err
}
