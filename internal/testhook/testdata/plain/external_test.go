package plain_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	. "testing"

	. "example.com/plain"
)

var (
	added       = flag.String("added", "", "")
	environment = os.Environ()
)

func TestMain(m *M) {
	m.Run()
	Delete("after all")
}

func TestSettings(t *T) {
	_, file, line, _ := runtime.Caller(0)
	fmt.Println("saw", Early, os.Getenv("LATE"), *added, fmt.Sprint(file, ":", line), "original")
	Delete("settings") // The runner reads the line above before the test ends.
}

func TestFatal(t *T) {
	t.Cleanup(func() { Delete("cleanup") })
	defer Delete("defer")
	Delete("before")
	t.Fatal("no")
}

func TestCleanupOnly(t *T) {
	t.Cleanup(func() { Delete("cleanup") })
	t.Error("no")
}

func TestSkips(t *T) {
	defer Delete("defer")
	t.Skip()
}

func TestPanics(t *T) {
	t.Run("sub", func(t *T) {
		defer Delete("defer")
		panic("no")
	})
}

func TestSiblings(t *T) {
	defer Delete("parent")
	for _, name := range []string{"bad", "good", "bad again"} {
		t.Run(name, func(t *T) {
			t.Cleanup(func() { Delete(name) })
			if name != "good" {
				t.Fatal("no")
			}
		})
	}
}

func TestParallelSiblings(t *T) {
	t.Parallel()
	t.Cleanup(func() { Delete("parent") })
	started, deleted := make(chan bool), make(chan bool)
	t.Run("good", func(t *T) {
		t.Parallel()
		close(started)
		<-deleted
	})
	t.Run("bad", func(t *T) {
		t.Parallel()
		<-started
		defer close(deleted)
		defer Delete("bad")
		t.Fatal("no")
	})
}

func TestCallsAnother(t *T) {
	TestSettings(t)
	t.Run("sub", TestSkips)
}

func TestChildren(t *T) {
	if Short() {
		return
	}
	t.Parallel()
	for _, env := range [][]string{nil, append(environment, "DEVLOOP_TEST_HOOK="+os.Getenv("COPY"))} {
		child := exec.Command(os.Args[0], "-test.run=TestBlank")
		child.Env = env
		if out, err := child.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
	}
}
