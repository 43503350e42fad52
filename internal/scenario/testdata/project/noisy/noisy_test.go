// Package noisy prints what it is told to, and ends as it is told to.
package noisy

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

func TestNoisy(t *testing.T) {
	noise, err := os.ReadFile(os.Getenv("NOISE"))
	if err != nil {
		panic(err)
	}
	t.Log(string(noise))
	if os.Getenv("END") == "failed" {
		t.Fail()
	}
	fmt.Print(string(noise))
}

// TestHelper runs itself as a child that fails, with the same flags and the same output.
func TestHelper(t *testing.T) {
	if os.Getenv("CHILD") != "" {
		t.FailNow()
	}
	child := exec.Command(os.Args[0], "-test.v=test2json", "-test.run=TestHelper")
	child.Env, child.Stdout = []string{"CHILD=1"}, os.Stdout
	if child.Run() == nil {
		t.Error("the child passed")
	}
}

func TestQuiet(*testing.T) {}
