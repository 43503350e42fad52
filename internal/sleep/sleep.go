// Package sleep provides a time.Sleep that a context can cancel.
package sleep

import (
	"context"
	"time"
)

// For returns after d, or sooner with the error of ctx.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
