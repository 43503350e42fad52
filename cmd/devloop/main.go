// Devloop is the inner loop for people who write Kubernetes operators.
package main

import (
	"os"

	"github.com/devloop-k8s/devloop/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Environ(), cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}
