package deploy

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/debug"
	"github.com/devloop-k8s/devloop/internal/supervisor"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// hostState is what the Deployer holds while the operator runs on this machine.
type hostState struct {
	// running is a digest of all that the operator was last started with.
	running string
	// build is the host's binary, and stocked the pod's binary from the same source, once it has one.
	build, stocked string
	relay          *relay
	proxy          *proxy
	// stopRefresh ends the renewal of the operator's token.
	stopRefresh func()
}

// runOnHost makes this machine run the plan's build, and points the monitor at it.
func (d *Deployer) runOnHost(ctx context.Context, p *plan, effort Effort) error {
	if p.Settings.Mode == config.ModeDebug && (d.monitor == nil || d.monitor.debugFile == "") {
		// Asked before anything is stopped, so that a refusal leaves the operator running.
		if err := debug.CheckPort(p.Settings.Debug.Address()); err != nil {
			return err
		}
	}
	if err := d.clearTheWay(ctx, p, effort); err != nil {
		return err
	}
	if d.local != nil {
		if _, err := d.local.Status(context.WithoutCancel(ctx)); err != nil {
			d.closeLocal()
		}
	}
	if d.local == nil {
		executable, err := supervisor.Compile(ctx, d.CacheDir, d.Env, runtime.GOOS, runtime.GOARCH)
		if err != nil {
			return err
		}
		if d.local, err = supervisor.StartLocal(executable, filepath.Join(d.RunDir, d.Project.ID+"-supervisor.sock")); err != nil {
			return err
		}
	}
	if p.pods {
		if err := d.openRelay(p); err != nil {
			return err
		}
	}
	launch, err := d.resolveLaunch(ctx, p)
	if err != nil {
		return err
	}
	var debugFile string
	if p.Settings.Mode == config.ModeDebug {
		debugFile = filepath.Join(d.hostDir(), "debug.json")
	}
	key := digest([]string{p.Operator.Binary.Sum, p.Operator.Assets, digest(launch), p.configuration(), debugFile, digest(p.Settings.Debug), digest(p.tap.spec), fmt.Sprint(p.WaitForDebugger)})
	watching := d.monitor != nil && d.monitor.client == d.local.Client
	if key != d.host.running || !watching || effort.Restart || d.monitor.troubled() {
		if d.debugging(effort) {
			return ErrDebugging
		}
		d.host.running = ""
		if err := d.startOnHost(ctx, p, launch, debugFile); err != nil {
			return err
		}
		d.host.running = key
	}
	return d.watch(ctx, d.local.Client, d.checksFor(p, d.local.Client, p.ports), debugFile)
}

// debugging reports whether the operator must be left running for someone's sake.
func (d *Deployer) debugging(effort Effort) bool {
	return !effort.Interrupt && d.monitor != nil && d.monitor.debugging()
}

// clearTheWay makes sure that there is a pod to relay through, and that it will not run older code.
func (d *Deployer) clearTheWay(ctx context.Context, p *plan, effort Effort) error {
	if !p.pods {
		return d.applier.prune(ctx, p.refs(), obstructs)
	}
	// A relay needs the supervisor and no operator, so the supervisor stands in for the node's
	// binary, which on another platform may be minutes away.
	executable, err := supervisor.Compile(ctx, d.CacheDir, d.Env, "linux", d.Cluster.Info().Arch)
	if err != nil {
		return err
	}
	standIn := p.Operator
	if standIn.Binary, err = binaryAt(executable, d.Cluster.Info().Arch); err != nil {
		return err
	}
	image, err := d.stableImage(ctx, standIn)
	if err != nil {
		return err
	}
	if _, err := d.ensurePod(ctx, p, image, true, want{away: true}, effort); err != nil {
		return err
	}
	if d.host.build != p.Operator.Binary.Sum {
		d.host.build, d.host.stocked = p.Operator.Binary.Sum, ""
	}
	return d.stock(ctx, d.host.stocked)
}

// Stock gives the relay pod the node's build of the code that the host runs, so that the pod can
// take over when the loop has gone. Until then it would wait instead.
func (d *Deployer) Stock(ctx context.Context, operator Program) error {
	if !d.recorded.away || d.link == nil || d.host.stocked == operator.Binary.Sum {
		return nil
	}
	if err := d.deliver(ctx, operator.Binary); err != nil {
		return err
	}
	if err := d.stock(ctx, operator.Binary.Sum); err != nil {
		return err
	}
	d.shipper.shipLater(operator)
	return nil
}

func (d *Deployer) stock(ctx context.Context, build string) error {
	if err := d.record(ctx, want{build: build, away: true}); err != nil {
		return err
	}
	if err := d.link.Stop(ctx, wire.Spec{Build: build}); err != nil {
		return err
	}
	d.host.stocked = build
	return nil
}

func (d *Deployer) hostDir() string { return filepath.Join(d.StateDir, "host") }

func (d *Deployer) startOnHost(ctx context.Context, p *plan, l launch, debugFile string) error {
	defer d.Report.Stage("start")()
	// Not cancelled half-way, which would leave no operator running.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	if err := os.MkdirAll(d.hostDir(), 0o700); err != nil {
		return err
	}
	if err := d.issueToken(ctx, p); err != nil {
		return err
	}
	if err := d.local.Stop(ctx, wire.Spec{}); err != nil {
		return err
	}
	if err := d.writeKubeconfig(ctx, p); err != nil {
		return err
	}
	if name, err := os.Hostname(); err == nil {
		d.holders[name] = true
	}
	d.releaseLeases(ctx, "")
	if err := l.writeFiles(d.mountRoot()); err != nil {
		return err
	}

	// The file has the name that it has in the pod, since that names the operator's field manager.
	program := filepath.Join(d.hostDir(), "bin", path.Base(l.Command[0]))
	if err := os.MkdirAll(filepath.Dir(program), 0o700); err != nil {
		return err
	}
	_ = os.Remove(program)
	if err := os.Link(p.Operator.Binary.Path, program); err != nil {
		if err := os.Symlink(p.Operator.Binary.Path, program); err != nil {
			return err
		}
	}
	spec := wire.Spec{Build: p.Operator.Binary.Sum, Command: append([]string{program}, l.Command[1:]...), Env: l.Env, Dir: d.Project.Dir}
	if debugFile != "" {
		settings := p.Settings.Debug
		_ = os.Remove(debugFile)
		spec.Grace = 2 * time.Second
		spec.Command = debug.Command(debug.Launch{Self: d.Self, Dlv: settings.Dlv, Address: settings.Address(), Program: program, Args: l.Command[1:],
			Wait: p.WaitForDebugger, SkipGoVersionCheck: settings.SkipGoVersionCheck, StateFile: debugFile})
	}
	_, err := d.local.Start(ctx, spec)
	return err
}

// stopHost returns once no operator runs on this machine.
func (d *Deployer) stopHost() {
	d.closeLocal()
	d.closeRelay()
	if d.host.stopRefresh != nil {
		d.host.stopRefresh()
	}
	d.host = hostState{}
}

func (d *Deployer) closeLocal() {
	if d.local == nil {
		return
	}
	if d.monitor != nil && d.monitor.client == d.local.Client {
		d.unwatch()
	}
	d.local.Close()
	d.local = nil
	d.closeRelay()
}
