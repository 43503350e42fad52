package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/devloop-k8s/devloop/internal/build"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/deploy/apply"
	"github.com/devloop-k8s/devloop/internal/release"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// ErrPatchFailed means that a patched binary could not be delivered, or has died of a runtime fault. The loop
// then runs the stock binary of the same code.
var ErrPatchFailed = errors.New("the patched build failed")

// specOf returns what a supervisor is told of a program.
func specOf(p release.Program) wire.Spec {
	spec := wire.Spec{Build: p.Binary.Sum, Origin: wire.Origin{Source: p.Source}}
	if p.Binary.Patch != nil {
		spec.Base = p.Binary.Patch.BaseSum
	}
	return spec
}

// swap replaces the pod's operator by a program whose binary the pod has, or whose base if it is patched. The pod
// applies the patch while the old process ends. If the loop dies half-way, the pod starts the program without delve.
func (r *Runner) swap(ctx context.Context, program release.Program, delve wire.Delve) error {
	// Ignore cancellation: stopping half-way would leave no operator running.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), apply.SettleTimeout)
	defer cancel()
	spec, patched := specOf(program), make(chan error, 1)
	go func() { patched <- r.pods.sendPatch(ctx, program.Binary) }()
	err := r.secret.write(ctx, r.spec, startupOrder{build: spec.Build, debugged: delve.Sum != ""})
	if err == nil {
		err = r.pods.link.Stop(ctx, wire.Stop{Next: spec})
	}
	if err == nil {
		r.leases.release(ctx, "")
	}
	if err := cmp.Or(err, <-patched); err != nil {
		return err
	}
	spec.Delve = delve
	_, err = r.pods.link.Start(ctx, spec)
	return err
}

// deliverBase is deliver for a stock binary. For a patched one, it delivers the base.
func (pl *podLinker) deliverBase(ctx context.Context, binary build.Binary) error {
	if binary.Patch == nil {
		return pl.deliver(ctx, binary)
	}
	// The base of an older patch may have been pruned.
	if err := pl.deliver(ctx, build.Binary{Path: binary.Patch.BasePath, Sum: binary.Patch.BaseSum}); err != nil {
		return fmt.Errorf("%w: deliver its base: %w", ErrPatchFailed, err)
	}
	return nil
}

// sendPatch has the pod make a patched binary from its base. It does nothing for a stock binary.
func (pl *podLinker) sendPatch(ctx context.Context, binary build.Binary) error {
	if binary.Patch == nil {
		return nil
	}
	patch := wire.Patch{Base: binary.Patch.BaseSum, Size: binary.Patch.Size, CRC: binary.Patch.CRC}
	for _, w := range binary.Patch.Writes {
		patch.Writes = append(patch.Writes, wire.Write(w))
	}
	if err := pl.link.Patch(ctx, binary.Sum, patch); err != nil {
		pl.Report.Notice("the pod could not apply the patch, so it gets the stock linker's build: " + err.Error())
		return fmt.Errorf("%w: %w", ErrPatchFailed, err)
	}
	return nil
}

// LoadSwappedImage loads the image of the build that Run last swapped into the pod, so that a new pod starts that code
// with no help from the loop, and prunes old images. A patched process keeps running, but from then on a pod
// starts the stock binary. LoadSwappedImage returns at once when ctx ends.
func (r *Runner) LoadSwappedImage(ctx context.Context) error {
	if r.inPod == nil || r.secret.order != r.delivered {
		return nil
	} else if !r.inPod.Settings.Swaps() {
		return r.Images.Prune(ctx)
	}
	stock, err := r.Builder.Stock(ctx, r.inPod.Binary)
	if err != nil {
		return err
	}
	if err := r.Images.Refresh(ctx, r.inPod.Program); err != nil || r.inPod.Binary.Patch == nil {
		return err
	}
	// Ignore cancellation: a request that is cancelled could take effect after the next save's.
	writing, cancel := context.WithTimeout(context.WithoutCancel(ctx), apply.SettleTimeout)
	defer cancel()
	if err := r.secret.write(writing, r.inPod, startupOrder{build: stock.Sum}); err != nil {
		return err
	}
	r.delivered = r.secret.order
	if r.pods.link == nil {
		return nil
	}
	// A scenario then need not wait for the stock binary, nor a save if that becomes the base.
	return r.pods.deliver(ctx, stock)
}

// StageBase gives the pod the binary that the next patch will apply to, and has it make the copy to patch.
func (r *Runner) StageBase(ctx context.Context) error {
	if r.spec == nil || r.spec != r.inPod || r.pods.link == nil || r.spec.Settings.Reload != config.ReloadSwap {
		return nil
	}
	base, ok := r.Builder.Base(r.spec.Recipe, r.spec.Binary.Platform)
	if !ok {
		return nil
	}
	if err := r.pods.deliver(ctx, base); err != nil {
		return err
	}
	return r.pods.link.CopyBase(ctx, base.Sum)
}
