// The member command is all that the operator runs in pods: an etcd member, and its Jobs.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
)

func main() {
	commands := map[string]func(context.Context, *flag.FlagSet, []string) error{"serve": serve, "compact": compact, "copy": copyBackups}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: member serve|compact|copy [flags]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	if err := commands[os.Args[1]](ctx, flag.NewFlagSet(os.Args[1], flag.ExitOnError), os.Args[2:]); err != nil {
		log.Fatal(err)
	}
}

// tlsFlag is the folder of a TLS Secret. Without it, a port is plain.
func tlsFlag(flags *flag.FlagSet, name string, info *transport.TLSInfo) {
	flags.Func(name, "A folder with tls.crt, tls.key and ca.crt.", func(dir string) error {
		info.CertFile, info.KeyFile = filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
		info.TrustedCAFile, info.ClientCertAuth = filepath.Join(dir, "ca.crt"), true
		return nil
	})
}

// await repeats try until it succeeds. Exiting instead would make the member wait for the kubelet's restart
// back-off.
func await(ctx context.Context, what string, try func(context.Context) error) error {
	for last := ""; ; {
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := try(attempt)
		cancel()
		if err == nil {
			return nil
		} else if err.Error() != last {
			last = err.Error()
			log.Printf("waiting for %s: %v", what, err)
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(250 * time.Millisecond):
		}
	}
}
