// Package bucket keeps saved sandboxes in an S3-compatible bucket that several processes share.
//
//	1/                        the format
//	  TENANT/                 a hash of the tenant's name
//	    parts/SHA256          each part once
//	    records/NAME          a checksum and JSON, which names parts
//	    collecting/ID         there while a process deletes parts
//
// There are no reference counts. A process that deletes parts first puts its mark in collecting/,
// and then reads the records. One that saves first puts its record, then waits for the marks
// that it sees, and then checks its parts. So whichever is second sees what the other has done.
package bucket

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/snapshots"
)

const (
	format = "1"
	// requestTimeout bounds a request that carries no part, and partTimeout one that does.
	requestTimeout, partTimeout = 30 * time.Second, 5 * time.Minute
	maxRecordSize               = 32 << 20
	// maxTransfers bounds the saves and restores in progress, each of which has a part in a temporary file. One tenant gets half.
	maxTransfers = 16
	// parallel is how many small requests one call makes at once.
	parallel = 8
)

// ErrNoRecord means that the bucket has no record of that name.
var ErrNoRecord = errors.New("the bucket has no such record")

// Config names a bucket. Without keys, they come from AWS's variables.
type Config struct {
	// URL is SCHEME://HOST/BUCKET, with any prefix after that.
	URL                          string
	Region, AccessKey, SecretKey string
}

// Store is the bucket. It is safe for concurrent use.
type Store struct {
	client       *minio.Client
	name, prefix string
	transfers    chan struct{}
	tenants      sync.Map // by prefix
}

// Open fails if the bucket cannot be listed.
func Open(ctx context.Context, config Config) (*Store, error) {
	address, err := url.Parse(config.URL)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" ||
		address.User != nil || address.RawQuery != "" || strings.Trim(address.Path, "/") == "" {
		// The URL is not quoted, as it may hold a key.
		return nil, fmt.Errorf("%w: the bucket's URL is malformed: give one like https://s3.eu-west-1.amazonaws.com/BUCKET/PREFIX, with no keys in it", cellar.ErrInvalid)
	}
	keys, err := config.credentials()
	if err != nil {
		return nil, err
	}
	name, prefix, _ := strings.Cut(strings.Trim(address.Path, "/"), "/")
	s := &Store{name: name, prefix: path.Join(prefix, format) + "/", transfers: make(chan struct{}, maxTransfers)}
	s.client, err = minio.New(address.Host, &minio.Options{
		Creds: keys, Secure: address.Scheme == "https", Region: cmp.Or(config.Region, os.Getenv("AWS_REGION")), MaxRetries: 4,
	})
	if err != nil {
		return nil, fmt.Errorf("%w: the bucket's URL is malformed: %w", cellar.ErrInvalid, err)
	}
	_, err = s.Tenants(ctx)
	return s, err
}

// credentials never falls back to a node's metadata server, whose role is not meant for Cellar.
func (c Config) credentials() (*credentials.Credentials, error) {
	switch {
	case c.AccessKey != "" || c.SecretKey != "":
		return credentials.NewStaticV4(c.AccessKey, c.SecretKey, ""), nil
	case os.Getenv("AWS_ACCESS_KEY_ID") != "":
		return credentials.NewEnvAWS(), nil
	case os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "" || os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		return credentials.NewIAM(""), nil
	}
	return nil, fmt.Errorf("%w: the bucket needs keys: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the service account an IAM role", cellar.ErrInvalid)
}

// Tenant returns the share of the tenant with this name.
func (s *Store) Tenant(name string) *Tenant {
	return s.tenantAt(s.prefix + snapshots.Digest(name) + "/")
}

func (s *Store) tenantAt(prefix string) *Tenant {
	t, _ := s.tenants.LoadOrStore(prefix, &Tenant{store: s, prefix: prefix, transfers: make(chan struct{}, maxTransfers/2)})
	return t.(*Tenant)
}

// Tenants returns every share that holds anything.
func (s *Store) Tenants(ctx context.Context) (all []*Tenant, _ error) {
	objects, err := s.list(ctx, s.prefix, false)
	for _, object := range objects {
		if strings.HasSuffix(object.Key, "/") {
			all = append(all, s.tenantAt(s.prefix+object.Key))
		}
	}
	return all, err
}

// explain adds the fix to a failed request.
func (s *Store) explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	switch answer := minio.ToErrorResponse(err); {
	case answer.Code == "NoSuchKey":
		return ErrNoRecord
	case answer.Code == "NoSuchBucket":
		return fmt.Errorf("%s has no bucket %s: make it, or name another", s.client.EndpointURL(), s.name)
	case answer.StatusCode == http.StatusInsufficientStorage || strings.Contains(answer.Code, "QuotaExceeded"):
		return fmt.Errorf("%w: the bucket %s has no room for the saved state: make room there, and try again", cellar.ErrDiskFull, s.name)
	case answer.StatusCode == http.StatusForbidden:
		return fmt.Errorf("the bucket %s refused the request (%w): its keys must be right, and may list, get, put and delete objects", s.name, err)
	}
	return fmt.Errorf("cannot use the bucket %s at %s: %s", s.name, s.client.EndpointURL(), err.Error())
}

// list gives keys without the prefix.
func (s *Store) list(ctx context.Context, prefix string, recursive bool) (all []minio.ObjectInfo, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(requestTimeout, cancel)
	defer silence.Stop()
	for object := range s.client.ListObjects(ctx, s.name, minio.ListObjectsOptions{Prefix: prefix, Recursive: recursive}) {
		if object.Err != nil {
			return nil, s.explain(object.Err)
		}
		silence.Reset(requestTimeout)
		object.Key = strings.TrimPrefix(object.Key, prefix)
		all = append(all, object)
	}
	return all, ctx.Err() // a listing that was cut short must never pass for a whole one
}

func (s *Store) put(ctx context.Context, key string, content io.Reader, size int64, options minio.PutObjectOptions) error {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	options.DisableMultipart, options.SendContentMd5 = true, true
	_, err := s.client.PutObject(ctx, s.name, key, content, size, options)
	return s.explain(err)
}

func (s *Store) putBytes(ctx context.Context, key string, content []byte) error {
	return s.put(ctx, key, bytes.NewReader(content), int64(len(content)), minio.PutObjectOptions{})
}

// get copies up to limit bytes of an object.
func (s *Store) get(ctx context.Context, key string, to io.Writer, limit int64) error {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	object, err := s.client.GetObject(ctx, s.name, key, minio.GetObjectOptions{})
	if err != nil {
		return s.explain(err)
	}
	defer func() { _ = object.Close() }()
	_, err = io.Copy(to, io.LimitReader(object, limit))
	return s.explain(err)
}

func (s *Store) stat(ctx context.Context, key string) (minio.ObjectInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	info, err := s.client.StatObject(ctx, s.name, key, minio.StatObjectOptions{})
	return info, s.explain(err)
}

func (s *Store) remove(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := s.explain(s.client.RemoveObject(ctx, s.name, key, minio.RemoveObjectOptions{})); !errors.Is(err, ErrNoRecord) {
		return err
	}
	return nil
}
