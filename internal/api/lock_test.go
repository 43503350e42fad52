package api

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRunDirMustBeTheUsersAlone(t *testing.T) {
	for name, plant := range map[string]func(t *testing.T, dir string) error{
		"a link": func(_ *testing.T, dir string) error {
			return errors.Join(os.Mkdir(dir+"-real", 0o700), os.Symlink(dir+"-real", dir))
		},
		"a broken link":  func(_ *testing.T, dir string) error { return os.Symlink(dir+"-nowhere", dir) },
		"a file":         func(_ *testing.T, dir string) error { return os.WriteFile(dir, nil, 0o700) },
		"an open folder": func(_ *testing.T, dir string) error { return errors.Join(os.Mkdir(dir, 0o700), os.Chmod(dir, 0o755)) },
		"another user's": func(t *testing.T, dir string) error {
			if os.Getuid() != 0 {
				t.Skip("only root can give a folder away")
			}
			return errors.Join(os.Mkdir(dir, 0o700), os.Chown(dir, 65534, 65534))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "run")
			if err := plant(t, dir); err != nil {
				t.Fatal(err)
			}
			if err := makeRunDir(dir); err == nil || !strings.Contains(err.Error(), dir+" must be a folder of your own") {
				t.Errorf("makeRunDir = %v; want a refusal", err)
			}
		})
	}
	dir := filepath.Join(t.TempDir(), "run")
	if err := errors.Join(makeRunDir(dir), makeRunDir(dir)); err != nil {
		t.Error(err)
	}
}

func TestLockFilesAreKeptYoung(t *testing.T) {
	lock := filepath.Join(t.TempDir(), "port-1.lock")
	if err := os.WriteFile(lock, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 72*time.Hour+time.Minute)
		defer cancel()
		keepLocks(ctx, filepath.Dir(lock))
		if info, err := os.Stat(lock); err != nil || time.Since(info.ModTime()).Abs() > time.Hour {
			t.Errorf("after three days the lock file is %+v: %v", info, err)
		}
	})
}
