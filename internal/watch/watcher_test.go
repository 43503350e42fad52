package watch

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
)

// testTimeout only limits how long a failing test hangs.
const testTimeout = 30 * time.Second

var shortDelays = delays{quiet: time.Millisecond, missingFile: time.Millisecond, maxBurst: time.Second, poll: 2 * time.Millisecond}

func refusing(err error) backend {
	return backend{open: func() (*fsnotify.Watcher, error) { return nil, err }}
}

func receive[T any](t failer, c <-chan T) T {
	t.Helper()
	var value T
	select {
	case value = <-c:
	case <-time.After(testTimeout):
		t.Fatalf("nothing was reported")
	}
	return value
}

// follow scans only when the watcher fires, as the loop does, until it has
// caught up with the disk.
func follow(t failer, w *Watcher, set Set, seen Snapshot) Snapshot {
	t.Helper()
	for want := scan(set).Digest(); seen.Digest() != want; seen = scan(set) {
		receive(t, w.C())
	}
	return seen
}

// Each edit sequence starts with editedFile in place, and calls step to let the watcher catch up. It returns a file
// whose later edits the watcher must report.
var editSequences = map[string]func(p project, step func()) string{
	"rename-style saves": func(p project, step func()) string {
		p.write("a/b/tree/sub/f~", "atomic")
		p.rename("a/b/tree/sub/f~", editedFile)
		step()
		p.rename(editedFile, "a/b/tree/sub/f~")
		p.write(editedFile, "vim")
		return editedFile
	},
	"missing folders": func(p project, step func()) string {
		p.remove("a")
		step()
		p.write(editedFile, "back")
		return editedFile
	},
	"branch switch": func(p project, _ func()) string {
		p.remove("a")
		p.write(editedFile, "other branch")
		return editedFile
	},
	"new folders": func(p project, _ func()) string {
		p.write("a/b/tree/x/y/z", "new")
		return "a/b/tree/x/y/z"
	},
	"renamed folder": func(p project, _ func()) string {
		p.rename("a/b/tree/sub", "a/b/tree/moved")
		return "a/b/tree/moved/f"
	},
	"replaced ancestor": func(p project, _ func()) string {
		p.write("next/b/tree/sub/f", "next")
		p.rename("a", "old")
		p.rename("next", "a")
		return editedFile
	},
	"broken link whose target appears": func(p project, step func()) string {
		p.link("a/b/tree/link", p.path("hop"))
		p.link("hop", "far/target")
		p.write(editedFile, "sentinel")
		step()
		p.write("far/target", "healed")
		return "far/target"
	},
	"redirected folder link": func(p project, step func()) string {
		p.write("one/f", "1")
		p.write("two/f", "2")
		p.link("current", "one")
		p.link("a/b/tree/link", "../../../current")
		step()
		p.link("next", "two")
		p.rename("next", "current")
		return "two/f"
	},
}

const editedFile = "a/b/tree/sub/f"

func TestWatcherKeepsUp(t *testing.T) {
	for mode, b := range map[string]backend{"events": systemBackend, "polling": refusing(syscall.EMFILE)} {
		for name, sequence := range editSequences {
			t.Run(mode+"/"+name, func(t *testing.T) {
				p := newProject(t, map[string]string{editedFile: "first"})
				set := Trees(p.path("a/b/tree"))
				w := newWatcher(nil, b, shortDelays)
				defer w.Close()
				w.Watch(set)
				seen := scan(set)
				step := func() {
					t.Helper()
					before := seen
					seen = follow(t, w, set, seen)
					if len(seen.Changed(before)) == 0 {
						t.Fatal("the step changed nothing")
					}
				}
				file := sequence(p, step)
				step()
				// Edit several times, because a signal left over from the sequence could hide a missed first edit.
				for i := range 4 {
					p.write(file, fmt.Sprint(i))
					step()
				}
			})
		}
	}
}

func TestOnlyMembersConcernTheSet(t *testing.T) {
	p := newProject(t, map[string]string{"api/a.go": "", "old/a.go": "", "sentinel": ""})
	sub, err := subscribe(systemBackend)
	p.must(err)
	defer sub.close()
	p.must(sub.update(Trees(p.path("old"))))
	p.must(sub.update(Union(Globs(p.dir, "api/**/*.go"), Files(p.path("sentinel")))))
	if slices.Contains(sub.source.WatchList(), p.path("old")) {
		t.Error("a folder of the replaced set is still watched")
	}

	for _, name := range strings.Fields("api/a_test.go api/.a.go.swp api/a.go~ api/notes.md api/bin/b.go README.md old/a.go sentinel") {
		p.write(name, "x")
	}
	var names []string
	for len(names) == 0 {
		receive(t, sub.ready)
		names, _, _ = sub.take()
	}
	p.expect(names, "sentinel")
}

func TestLimitsFallBackToPolling(t *testing.T) {
	full := func(name string) backend {
		return backend{open: fsnotify.NewWatcher, add: func(source *fsnotify.Watcher, dir string) error {
			if strings.HasSuffix(dir, name) {
				return fmt.Errorf("add %s: %w", dir, syscall.ENOSPC)
			}
			return source.Add(dir)
		}}
	}
	for name, tt := range map[string]struct {
		backend backend
		sysctl  string
	}{
		"instances":            {refusing(syscall.EMFILE), "fs.inotify.max_user_instances"},
		"watches at the start": {full("/old"), "fs.inotify.max_user_watches"},
		"watches later":        {full("/new"), "fs.inotify.max_user_watches"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, map[string]string{"tree/old/f": ""})
			notices := make(chan string, 2)
			w := newWatcher(func(notice string) { notices <- notice }, tt.backend, shortDelays)
			defer w.Close()
			set := Trees(p.path("tree"))
			w.Watch(set)
			seen := scan(set)
			p.write("tree/new/f", "")
			seen = follow(t, w, set, seen)
			if notice := receive(t, notices); runtime.GOOS == "linux" && !strings.Contains(notice, tt.sysctl) {
				t.Errorf("notice %q does not name %s", notice, tt.sysctl)
			}

			set = Union(set, Files(p.path("extra")))
			w.Watch(set)
			for i := range 3 {
				p.write("extra", fmt.Sprint(i))
				seen = follow(t, w, set, seen)
			}
			if len(notices) > 0 {
				t.Errorf("a second notice: %s", <-notices)
			}
		})
	}
}

func TestPollingIsSilentWithoutAChange(t *testing.T) {
	p := newProject(t, map[string]string{"a/f": "", "b/f": ""})
	w := newWatcher(nil, refusing(syscall.EMFILE), shortDelays)
	w.Watch(Trees(p.path("a")))
	p.write("a/f~", "scratch")
	p.write("b/f", "not yet a member")
	w.Watch(Trees(p.dir)) // compares the earlier set, as a poll does
	w.Close()
	if len(w.C()) > 0 {
		t.Error("the watcher fired")
	}
}

func TestAnOverflowSignals(t *testing.T) {
	sources := make(chan *fsnotify.Watcher, 1)
	w := newWatcher(nil, backend{add: systemBackend.add, open: func() (*fsnotify.Watcher, error) {
		source, err := fsnotify.NewWatcher()
		sources <- source
		return source, err
	}}, shortDelays)
	defer w.Close()
	w.Watch(Trees(t.TempDir()))
	receive(t, sources).Errors <- fsnotify.ErrEventOverflow
	receive(t, w.C())
}

func TestBurstTimeout(t *testing.T) {
	p := newProject(t, map[string]string{"f": ""})
	b := burst{began: time.Now(), missing: map[string]bool{}}
	expect := func(elapsed, want time.Duration) {
		t.Helper()
		b.add([]string{p.path("f")})
		if got := b.timeout(defaultDelays, b.began.Add(elapsed)); got != want {
			t.Errorf("timeout after %s = %s, want %s", elapsed, got, want)
		}
	}
	p.rename("f", "f~")
	expect(0, defaultDelays.missingFile)
	p.write("f", "")
	expect(0, defaultDelays.quiet)
	expect(defaultDelays.maxBurst, 0)
}

func TestWatchAfterCloseDoesNothing(t *testing.T) {
	p := newProject(t, nil)
	w := NewWatcher(nil)
	w.Close()
	w.Watch(Trees(p.dir))
	p.write("f", "")
	w.Close()
	if len(w.C()) > 0 {
		t.Error("a closed watcher fired")
	}
}

func TestADanglingLinkMakesKqueuePoll(t *testing.T) {
	for _, when := range []string{"before", "after"} {
		p := newProject(t, map[string]string{"tree/a.go": ""})
		b, notices := systemBackend, make(chan string, 1)
		b.stopsAtDanglingLink = true
		w := newWatcher(func(notice string) { notices <- notice }, b, shortDelays)
		t.Cleanup(w.Close)
		set := Globs(p.dir, "tree/*.go")
		if when == "after" {
			w.Watch(set)
		}
		p.must(os.Symlink("nowhere", p.path("tree/link")))
		w.Watch(set)
		if notice := receive(t, notices); !strings.Contains(notice, "tree/link leads nowhere); polling") {
			t.Errorf("a link made %s the watch gave the notice %q", when, notice)
		}
	}
}
