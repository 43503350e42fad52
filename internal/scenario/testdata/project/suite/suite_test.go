// Package suite ends in every way that a test binary can.
package suite

import (
	"fmt"
	"os"
	"syscall"
	"testing"
)

func TestMain(m *testing.M) {
	switch os.Getenv("MAIN") {
	case "returns":
		return
	case "fails":
		fmt.Println("set-up failed")
		os.Exit(3)
	case "fails-after":
		m.Run()
		os.Exit(3)
	}
	m.Run()
}

func TestPass(*testing.T) { fmt.Print("panic: only a word\n--- FAIL: TestPass (0.00s)\nno line end") }

func TestWaits(t *testing.T) { t.Parallel() }

func TestTable(t *testing.T) {
	for _, name := range []string{"a b", "bad", "skip"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			switch t.Log("from " + name); name {
			case "bad":
				t.Fail()
			case "skip":
				t.Skip("no credentials")
			}
		})
	}
}

func TestPanic(t *testing.T) { t.Run("inner", func(*testing.T) { panic("boom") }) }

func TestStray(*testing.T) {
	go func() { panic("elsewhere") }()
	select {}
}

func TestExit(*testing.T) { syscall.Exit(0) }

func TestLast(*testing.T) {}
