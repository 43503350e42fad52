package build

import "context"

// Distrust has Compile return no further patch of the stock binary with that sum, since one has crashed where the stock
// binary of the same code did not.
func (b *Builder) Distrust(baseSum string) { b.distrusted.Store(baseSum, true) }

func (b *Builder) distrusts(baseSum string) bool {
	_, distrusted := b.distrusted.Load(baseSum)
	return distrusted
}

// trusted returns binary, or its stock binary if it is a patch of a base that Distrust has named.
func (b *Builder) trusted(ctx context.Context, binary Binary) (Binary, error) {
	if binary.Patch == nil || !b.distrusts(binary.Patch.BaseSum) {
		return binary, nil
	}
	stock, err := b.Stock(ctx, binary)
	stock.NotPatched = "an earlier patch crashed"
	return stock, err
}
