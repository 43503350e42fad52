package main

import (
	"context"
	"io"
	"log"
	"net/http"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// backups takes a member's snapshots: regularly while it leads, and on request.
type backups struct {
	store  store
	period time.Duration
	tls    transport.TLSInfo
	client *clientv3.Client
	leads  func() bool
}

func (b *backups) take(ctx context.Context) error {
	// This read is linearizable, so afterwards the member has every write that the cluster has acknowledged.
	now, err := b.client.Get(ctx, "any")
	if err != nil {
		return err
	}
	// A store has each revision once, so an idle cluster does not fill it.
	name := snapshotName(now.Header.Revision)
	if newest, _ := latest(ctx, b.store); newest == name {
		return nil
	}
	content, err := b.client.Snapshot(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	return b.store.put(ctx, name, content)
}

func (b *backups) repeat(ctx context.Context) {
	for range time.Tick(b.period) {
		if !b.leads() {
			continue
		}
		if err := b.take(ctx); err != nil {
			log.Printf("take a snapshot: %v", err)
		}
	}
}

// serve is the backup endpoint: POST /snapshot takes one, and GET /snapshot returns the store's latest.
func (b *backups) serve() (err error) {
	mux := http.NewServeMux()
	handle := func(pattern string, answer func(context.Context, io.Writer) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, req *http.Request) {
			if err := answer(req.Context(), w); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	handle("POST /snapshot", func(ctx context.Context, _ io.Writer) error { return b.take(ctx) })
	handle("GET /snapshot", b.sendLatest)
	server := &http.Server{Addr: ":" + backupPort, Handler: mux}
	if b.tls.Empty() {
		return server.ListenAndServe()
	}
	server.TLSConfig, err = b.tls.ServerConfig()
	if err != nil {
		return err
	}
	return server.ListenAndServeTLS("", "")
}

func (b *backups) sendLatest(ctx context.Context, w io.Writer) error {
	name, err := latest(ctx, b.store)
	if err != nil {
		return err
	}
	content, err := b.store.get(ctx, name)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	_, err = io.Copy(w, content)
	return err
}
