package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// tryLock returns the file at path, exclusively locked until it is closed in
// every process that has it, or nil if someone else holds the lock.
func tryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if locked, err := lockFile(file); !locked {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// isLocked reports whether some process holds the lock at path.
func isLocked(path string) (bool, error) {
	file, err := tryLock(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case file == nil:
		return true, nil
	}
	return false, release(file)
}

// release unlocks before it closes: a child that another goroutine has just
// forked shares the open file until it execs, and would hold the lock so long.
func release(file *os.File) error {
	return errors.Join(unlockFile(file), file.Close())
}

// lock waits for the lock at path. If it has to wait, it calls waiting once.
func lock(ctx context.Context, path string, waiting func()) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	var file *os.File
	err = poll(ctx, func() (bool, error) {
		if file, err = tryLock(path); file == nil && err == nil && waiting != nil {
			waiting()
			waiting = nil
		}
		return file != nil, err
	})
	if err != nil {
		return nil, err
	}
	return func() { _ = release(file) }, nil
}

// poll calls done until it returns true or an error, or ctx ends.
func poll(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
