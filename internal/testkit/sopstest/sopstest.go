// Package sopstest encrypts files with the real sops program.
package sopstest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"filippo.io/age"

	"github.com/thole-dev/thole/internal/testkit"
)

// Key is an age key.
type Key struct{ Identity, Recipient string }

// NewKey makes a key.
func NewKey() Key {
	identity := testkit.Must(age.GenerateX25519Identity())
	return Key{identity.String(), identity.Recipient().String()}
}

// Secret returns the data of Flux's decryption Secret.
func (k Key) Secret() map[string][]byte {
	return map[string][]byte{"age.agekey": []byte(k.Identity + "\n")}
}

// DataOnly is the flag with which Flux's manual encrypts a Secret.
const DataOnly = "--encrypted-regex=^(data|stringData)$"

// Encrypt returns the encrypted form of a file, whose name tells its format.
func (k Key) Encrypt(t testing.TB, name, text string, flags ...string) string {
	t.Helper()
	return Run(t, nil, name, text, append([]string{"encrypt", "--age=" + k.Recipient}, flags...)...)
}

// Decrypt returns what sops makes of an encrypted file.
func (k Key) Decrypt(t testing.TB, name, text string) string {
	t.Helper()
	return Run(t, []string{"SOPS_AGE_KEY=" + k.Identity}, name, text, "decrypt")
}

// Run runs sops on a file, with no environment but env, and returns what it prints.
func Run(t testing.TB, env []string, name, text string, args ...string) string {
	t.Helper()
	program, dir := testkit.Peer(t, "sops"), t.TempDir()
	testkit.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, append(args, name)...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append([]string{"HOME=" + dir}, env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("sops %v: %v: %s", args, err, &stderr)
	}
	return string(out)
}
