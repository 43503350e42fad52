package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// A store holds files. A file appears under its name only once it has been written in full.
type store interface {
	list(ctx context.Context) ([]string, error)
	get(ctx context.Context, name string) (io.ReadCloser, error)
	put(ctx context.Context, name string, content io.Reader) error
}

const snapshotSuffix = ".snapshot"

// snapshotName returns a name that sorts in the order of the revisions.
func snapshotName(revision int64) string { return fmt.Sprintf("%019d%s", revision, snapshotSuffix) }

// snapshots returns the names of a store's snapshots, oldest first, or an error if it has none.
func snapshots(ctx context.Context, s store) ([]string, error) {
	names, err := s.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the snapshots: %w", err)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, snapshotSuffix) })
	slices.Sort(names)
	if len(names) == 0 {
		return nil, errors.New("the store has no snapshot")
	}
	return names, nil
}

func latest(ctx context.Context, s store) (string, error) {
	names, err := snapshots(ctx, s)
	if err != nil {
		return "", err
	}
	return names[len(names)-1], nil
}

func copySnapshot(ctx context.Context, from, to store, name string) error {
	content, err := from.get(ctx, name)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	return to.put(ctx, name, content)
}

// storeFlags name a folder, which is the store itself or holds the credentials of a bucket.
type storeFlags struct{ dir, s3 string }

func newStoreFlags(flags *flag.FlagSet, name string) *storeFlags {
	f := &storeFlags{}
	flags.StringVar(&f.dir, name, "", "A folder of snapshots or, for S3, one with the files accessKey and secretKey.")
	flags.StringVar(&f.s3, name+"-s3", "", "The URL of an S3 bucket.")
	return f
}

func (f *storeFlags) open() (store, error) {
	if f.s3 == "" {
		return localStore(f.dir), nil
	}
	bucket, urlErr := url.Parse(f.s3)
	access, accessErr := os.ReadFile(filepath.Join(f.dir, "accessKey"))
	secret, secretErr := os.ReadFile(filepath.Join(f.dir, "secretKey"))
	if err := errors.Join(urlErr, accessErr, secretErr); err != nil {
		return nil, err
	}
	client, err := minio.New(bucket.Host, &minio.Options{Creds: credentials.NewStaticV4(string(access), string(secret), ""), Secure: bucket.Scheme == "https"})
	return s3Store{client, strings.TrimPrefix(bucket.Path, "/")}, err
}

type localStore string

func (s localStore) path(name string) string { return filepath.Join(string(s), name) }

func (s localStore) list(context.Context) (names []string, err error) {
	entries, err := os.ReadDir(string(s))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (s localStore) get(_ context.Context, name string) (io.ReadCloser, error) {
	return os.Open(s.path(name))
}

func (s localStore) put(_ context.Context, name string, content io.Reader) error {
	if err := os.MkdirAll(string(s), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(string(s), "partial-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), s.path(name))
}

type s3Store struct {
	client *minio.Client
	bucket string
}

func (s s3Store) list(ctx context.Context) (names []string, err error) {
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{}) {
		if object.Err != nil {
			return nil, object.Err
		}
		names = append(names, object.Key)
	}
	return names, nil
}

func (s s3Store) get(ctx context.Context, name string) (io.ReadCloser, error) {
	return s.client.GetObject(ctx, s.bucket, name, minio.GetObjectOptions{})
}

func (s s3Store) put(ctx context.Context, name string, content io.Reader) error {
	// For content of an unknown size, the default is parts of half a gigabyte, in memory.
	_, err := s.client.PutObject(ctx, s.bucket, name, content, -1, minio.PutObjectOptions{PartSize: 5 << 20})
	return err
}
