package gitfetch

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing/format/pktline"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/transport"
	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
)

var (
	// ErrRefused says that the server did not accept the key or token.
	ErrRefused = errors.New("access denied")
	// ErrHostKey says that the server is not among the known hosts, or shows another key.
	ErrHostKey = errors.New("the host key cannot be trusted")
)

// fetchSSH does without go-git's transport, whose handshake cannot be
// interrupted and which takes hosts and ports from the user's ~/.ssh/config.
func (r Remote) fetchSSH(ctx context.Context, endpoint *transport.Endpoint, ref, have string) (*Commit, error) {
	if r.Key == nil {
		return nil, errors.New("SSH needs a deploy key")
	}
	key, err := r.Key(ctx)
	if err != nil {
		return nil, err
	}
	address := net.JoinHostPort(strings.Trim(endpoint.Host, "[]"), strconv.Itoa(cmp.Or(endpoint.Port, 22)))
	config := &ssh.ClientConfig{User: cmp.Or(endpoint.User, "git"), Auth: []ssh.AuthMethod{ssh.PublicKeys(key)}}
	if err := checkHostKeys(config, address, r.KnownHosts); err != nil {
		return nil, err
	}
	tcp, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer tcp.Close()
	defer context.AfterFunc(ctx, func() { _ = tcp.Close() })()
	connection, channels, requests, err := ssh.NewClientConn(tcp, address, config)
	switch {
	case errors.Is(err, ErrHostKey):
		return nil, cmp.Or(errors.Unwrap(err), err)
	case err != nil && strings.Contains(err.Error(), "unable to authenticate"):
		return nil, fmt.Errorf("%w: the server does not accept the deploy key %s for the user %s; authorise its public half: %s",
			ErrRefused, ssh.FingerprintSHA256(key.PublicKey()), config.User, strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key.PublicKey()))))
	case err != nil:
		return nil, err
	}
	s, err := startUploadPack(ssh.NewClient(connection, channels, requests), endpoint.Path)
	if err != nil {
		return nil, err
	}
	return fetch(ctx, s, ref, have)
}

// checkHostKeys reads the files anew for each connection, so that a host can be added while a sync runs.
func checkHostKeys(config *ssh.ClientConfig, address string, files []string) error {
	present := files
	if len(files) == 0 {
		files = []string{"/etc/ssh/ssh_known_hosts"}
		if home, err := os.UserHomeDir(); err == nil {
			files = slices.Insert(files, 0, filepath.Join(home, ".ssh", "known_hosts"))
		}
		present = slices.DeleteFunc(slices.Clone(files), func(file string) bool {
			_, err := os.Stat(file)
			return err != nil
		})
	}
	known, err := knownhosts.NewDB(present...)
	if err != nil {
		return fmt.Errorf("read the known hosts: %w", err)
	}
	// Otherwise the server may show a key of a type that the files do not list for it.
	config.HostKeyAlgorithms = known.HostKeyAlgorithms(address)
	check := known.HostKeyCallback()
	config.HostKeyCallback = func(host string, remote net.Addr, key ssh.PublicKey) error {
		err := check(host, remote, key)
		shown := key.Type() + " " + ssh.FingerprintSHA256(key)
		switch {
		case err == nil:
			return nil
		case knownhosts.IsHostUnknown(err):
			return fmt.Errorf("%w: %s is not a known host; if %s is the fingerprint that its operator publishes, add this line to %s: %s",
				ErrHostKey, address, shown, files[0], knownhosts.Line([]string{host}, key))
		case knownhosts.IsHostKeyChanged(err):
			return fmt.Errorf("%w: %s shows %s, which is not its key in %s; either the key was changed or this is another server",
				ErrHostKey, address, shown, strings.Join(present, " or "))
		}
		return fmt.Errorf("%w: %w", ErrHostKey, err)
	}
	return nil
}

// sshSession ends with its connection, which the context closes.
type sshSession struct {
	in        io.WriteCloser
	out       io.Reader
	complaint io.Reader
	asked     bool
}

func startUploadPack(client *ssh.Client, path string) (*sshSession, error) {
	session, err := client.NewSession()
	if err != nil {
		return nil, err
	}
	in, inErr := session.StdinPipe()
	out, outErr := session.StdoutPipe()
	complaint, complaintErr := session.StderrPipe()
	if err := errors.Join(inErr, outErr, complaintErr); err != nil {
		return nil, err
	}
	if strings.HasPrefix(path, "/~") {
		path = path[1:]
	}
	quoted := "'" + strings.NewReplacer("'", `'\''`, "!", `'\!'`).Replace(path) + "'"
	return &sshSession{in: in, out: bufio.NewReader(out), complaint: complaint}, session.Start("git-upload-pack " + quoted)
}

func (s *sshSession) AdvertisedReferencesContext(context.Context) (*packp.AdvRefs, error) {
	advertised := packp.NewAdvRefs()
	switch err := advertised.Decode(s.out); {
	case errors.Is(err, packp.ErrEmptyAdvRefs), err == nil && advertised.IsEmpty():
		return nil, transport.ErrEmptyRemoteRepository
	case errors.Is(err, packp.ErrEmptyInput):
		said, _ := io.ReadAll(io.LimitReader(s.complaint, 1024))
		return nil, fmt.Errorf("the server ended the session: %s", cmp.Or(strings.Join(strings.Fields(string(said)), " "), "it gave no reason"))
	case err != nil:
		return nil, err
	}
	return advertised, nil
}

func (s *sshSession) UploadPack(_ context.Context, request *packp.UploadPackRequest) (*packp.UploadPackResponse, error) {
	s.asked = true
	if err := request.UploadRequest.Encode(s.in); err != nil {
		return nil, err
	}
	if err := pktline.NewEncoder(s.in).EncodeString("done\n"); err != nil {
		return nil, err
	}
	response := packp.NewUploadPackResponse(request)
	return response, response.Decode(io.NopCloser(s.out))
}

func (s *sshSession) Close() error {
	if !s.asked {
		// Asking for nothing spares the server's log an error.
		if _, err := s.in.Write(pktline.FlushPkt); err != nil {
			return err
		}
	}
	return s.in.Close()
}
