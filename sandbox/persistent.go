package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// ErrNotRunning means that no sandbox is running in a folder.
var ErrNotRunning = errors.New("the sandbox is not running")

// clusterFolder is the only entry of the user's folder that is ever removed.
// Its name is one that nothing else would have.
const clusterFolder = "thole-cluster"

// Up returns the sandbox that is running in dir, or else starts an empty one
// there, which outlives this process. An empty dir means the default folder.
// The options count only if it starts one; it then calls [Install] if it must.
//
// Any number of processes may call Up at once, and get the same cluster. What
// is left of one that has wholly or partly ended, as in a reboot, is discarded.
func Up(ctx context.Context, dir string, opts Options) (*Cluster, error) {
	report := reporter(opts.Progress)
	f, unlock, err := lockFolder(ctx, dir, func() { report.say("waiting for another process that is using the sandbox's folder") })
	if err != nil {
		return nil, err
	}
	defer unlock()
	if c, err := f.open(); !errors.Is(err, ErrNotRunning) {
		return c, err
	}

	s, err := plan(opts)
	if errors.Is(err, ErrNotInstalled) {
		if _, err = Install(ctx, opts.Progress); err == nil {
			s, err = plan(opts)
		}
	}
	if err != nil {
		return nil, err
	}
	if _, err := os.Lstat(string(f)); err == nil {
		report.say("discarding what is left of an earlier sandbox")
	}
	if err := f.destroy(ctx); err != nil {
		return nil, err
	}
	if err := os.Mkdir(string(f), 0o700); err != nil {
		return nil, err
	}
	c, err := launch(ctx, f, s, report)
	if err != nil {
		return nil, err
	}
	return c, c.detach()
}

// Find returns the sandbox that [Up] started in dir, or [ErrNotRunning]. An
// empty dir means the default folder. If one is just starting, Find waits.
func Find(ctx context.Context, dir string) (*Cluster, error) {
	f, unlock, err := lockFolder(ctx, dir, nil)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return f.open()
}

// Down stops the sandbox that [Up] started in dir and removes its files, with
// all that it stored. An empty dir means the default folder. That none is
// running is no error. The built programs stay.
func Down(ctx context.Context, dir string) error {
	f, unlock, err := lockFolder(ctx, dir, nil)
	if err != nil {
		return err
	}
	defer unlock()
	if _, _, err := f.readState(); err != nil {
		return err
	}
	return f.destroy(ctx)
}

// lockFolder returns the cluster's folder within dir, locked against other callers.
func lockFolder(ctx context.Context, dir string, waiting func()) (f folder, unlock func(), err error) {
	if err := checkSystem(); err != nil {
		return "", nil, err
	}
	if dir == "" {
		dir = os.Getenv("THOLE_SANDBOX_DIR")
	}
	if dir == "" {
		cache, err := cacheDir()
		if err != nil {
			return "", nil, err
		}
		dir = filepath.Join(cache, "sandbox")
	}
	path, err := filepath.Abs(filepath.Join(dir, clusterFolder))
	if err != nil {
		return "", nil, err
	}
	if unlock, err = lock(ctx, path+".lock", waiting); err != nil {
		return "", nil, fmt.Errorf("the sandbox's folder: %w", err)
	}
	return folder(path), unlock, nil
}

// open returns the folder's cluster if all of it is running.
func (f folder) open() (*Cluster, error) {
	s, ok, err := f.readState()
	if err != nil {
		return nil, err
	}
	if !ok {
		return nil, ErrNotRunning
	}
	for _, program := range s.Programs {
		if running, err := f.isRunning(program); err != nil {
			return nil, err
		} else if !running {
			return nil, fmt.Errorf("%w: %s has ended; its log is %s", ErrNotRunning, program, f.path(program+".log"))
		}
	}
	c := &Cluster{dir: f, state: s}
	if err := c.loadConfig(); err != nil {
		return nil, fmt.Errorf("%w: its kubeconfig is unusable: %w", ErrNotRunning, err)
	}
	return c, nil
}
