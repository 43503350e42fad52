// Command target does what files in its folder tell it to. Tests find its lines by their comments.
package main

import (
	"fmt"
	"os"
	"sync"
	"time"
)

func main() {
	fmt.Println("out", os.Args[1:], os.Getenv("GREETING")) // start
	fmt.Fprintln(os.Stderr, "err")
	for round := 0; ; round++ {
		work(round)
		time.Sleep(2 * time.Millisecond)
	}
}

func work(round int) {
	name := fmt.Sprint("wid", "get")
	if told("ping") { // work
		_ = os.WriteFile("pong", []byte(name), 0o600) // pong
	}
	if told("panic") {
		go func() {
			panic(fmt.Errorf("no %s", name)) // panic
		}()
	}
	if told("fatal") {
		new(sync.Mutex).Unlock() // fatal
	}
	if told("exit") {
		os.Exit(7)
	}
	if told("succeed") {
		os.Exit(0)
	}
}

func told(order string) bool { return os.Remove(order) == nil }
