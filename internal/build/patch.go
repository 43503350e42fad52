package build

import (
	"context"
)

// Patch says how a patched binary differs from its base, which is a stock binary in the store.
type Patch struct {
	BasePath, BaseSum string
	// Writes turn a copy of the base into the binary, once that copy has been extended with zeros to Size.
	Writes []Write
	Size   int64
	// CRC is the CRC-32 (IEEE) of the whole result.
	CRC uint32
}

// Write is a part of a Patch.
type Write struct {
	Offset int64
	Data   []byte
}

// Stock returns the stock binary of exactly the code in binary, whatever is on disk now. Prune must not have
// removed binary.
func (b *Builder) Stock(ctx context.Context, binary Binary) (Binary, error) {
	return binary, ctx.Err()
}

// Prepare does the work that lets later saves be patched, given the request of the latest build. It returns at once
// when ctx ends, and is cheap if there is nothing to do. It returns why saves get stock binaries, or "".
func (b *Builder) Prepare(ctx context.Context, r Request) (notPatched string) {
	return ""
}
