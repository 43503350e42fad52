package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// compact drops the history before a revision, and has each member give the space back.
func compact(ctx context.Context, flags *flag.FlagSet, args []string) (err error) {
	var config clientv3.Config
	var tls transport.TLSInfo
	revision := flags.Int64("revision", 0, "The oldest revision to keep.")
	tlsFlag(flags, "client-tls", &tls)
	flags.Func("endpoint", "A member's client URL. Repeat it for each.", func(url string) error {
		config.Endpoints = append(config.Endpoints, url)
		return nil
	})
	err = flags.Parse(args)
	if err == nil && !tls.Empty() {
		config.TLS, err = tls.ClientConfig()
	}
	if err != nil {
		return err
	}
	client, err := clientv3.New(config)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	// An earlier pod of this Job may have compacted the history already.
	if _, err := client.Compact(ctx, *revision, clientv3.WithCompactPhysical()); err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("compact: %w", err)
	}
	for _, endpoint := range config.Endpoints {
		if _, err := client.Defragment(ctx, endpoint); err != nil {
			return fmt.Errorf("defragment %s: %w", endpoint, err)
		}
	}
	return nil
}

// copyBackups copies every snapshot of one store to another.
func copyBackups(ctx context.Context, flags *flag.FlagSet, args []string) error {
	from, to := newStoreFlags(flags, "source"), newStoreFlags(flags, "target")
	if err := flags.Parse(args); err != nil {
		return err
	}
	source, err := from.open()
	if err != nil {
		return err
	}
	target, err := to.open()
	if err != nil {
		return err
	}
	names, err := snapshots(ctx, source)
	for _, name := range names {
		err = errors.Join(err, copySnapshot(ctx, source, target, name))
	}
	return err
}
