//go:build !go1.24

package main

import "net/http"

// pingIdle does nothing, because net/http has no setting for pings before Go 1.24.
func pingIdle(*http.Transport) {}
