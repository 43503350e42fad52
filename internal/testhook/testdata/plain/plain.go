// Package plain has tests for the agent to follow. It declares names that the agent's own code uses.
package plain

import (
	"fmt"
	system "os"
	"sync"
)

var os, net, agent, runner, testing, nil, len int

// Early is read while the package is initialized.
var Early = system.Getenv("EARLY")

var mu sync.Mutex

// Delete stands for a request to the API server: it waits while the runner asks whether the test has failed.
func Delete(what string) {
	mu.Lock()
	defer mu.Unlock()
	fmt.Println("delete", what)
	_, _ = system.Stdin.Read(make([]byte, 1))
}
