package debug

import (
	"errors"
	"fmt"
	"net"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/go-delve/delve/pkg/goversion"
	"github.com/go-delve/delve/pkg/proc"
	"github.com/go-delve/delve/service"
	"github.com/go-delve/delve/service/debugger"
	"github.com/go-delve/delve/service/rpccommon"
	"github.com/spf13/pflag"

	"github.com/devloop-k8s/devloop/internal/supervisor/mountns"
)

// delveCommand returns the command line of a headless Delve, which starts the program paused. The program's output goes to
// named pipes, to keep it apart from Delve's own.
func delveCommand(l Launch, dir privateDir) []string {
	command := []string{l.Self, delveArg}
	if l.Dlv != "" {
		command = []string{l.Dlv}
	}
	command = append(command, "exec", "--headless", "--accept-multiclient", "--api-version=2",
		"--listen=unix:"+dir.socket(), "--redirect=stdout:"+dir.stdout(), "--redirect=stderr:"+dir.stderr())
	if l.SkipGoVersionCheck {
		command = append(command, "--check-go-version=false")
	}
	command = append(append(command, l.Program, "--"), l.Args...)
	if l.View == nil {
		return command
	}
	// The view may have a /tmp of its own.
	view := *l.View
	view.Mounts = append(slices.Clip(view.Mounts), mountns.Mount{Source: string(dir), Target: string(dir)})
	return view.Command(command)
}

// runDelve is the built-in dlv. It takes the arguments of delveCommand, and serves until an editor ends the session. It
// needs its own process, because Delve reaps every child process.
func runDelve(args []string) error {
	flags := pflag.NewFlagSet("dlv", pflag.ContinueOnError)
	flags.Bool("headless", true, "")
	multi := flags.Bool("accept-multiclient", false, "")
	apiVersion := flags.Int("api-version", 2, "")
	socket := flags.String("listen", "", "")
	redirects := flags.StringArray("redirect", nil, "")
	checkGo := flags.Bool("check-go-version", true, "")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() < 2 || flags.Arg(0) != "exec" {
		return errors.New("want the arguments: exec PROGRAM")
	}
	paths := map[string]string{}
	for _, redirect := range *redirects {
		stream, path, _ := strings.Cut(redirect, ":")
		paths[stream] = path
	}
	listener, err := net.Listen("unix", strings.TrimPrefix(*socket, "unix:"))
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	server := rpccommon.NewServer(&service.Config{
		Listener:       listener,
		ProcessArgs:    flags.Args()[1:],
		AcceptMulti:    *multi,
		APIVersion:     *apiVersion,
		DisconnectChan: ended,
		Debugger: debugger.Config{
			Backend:        "default",
			ExecuteKind:    debugger.ExecutingExistingFile,
			CheckGoVersion: *checkGo,
			Stdout:         proc.OutputRedirect{Path: paths["stdout"]},
			Stderr:         proc.OutputRedirect{Path: paths["stderr"]},
		},
	})
	// Nearly all that Delve allocates while it loads the program stays in use, so a collection would only delay the start.
	percent := debug.SetGCPercent(-1)
	if err := server.Run(); err != nil {
		return err
	}
	debug.SetGCPercent(percent)
	<-ended
	return server.Stop()
}

// GoRange returns the oldest and the newest Go release that the built-in Delve debugs, as "go1.25".
func GoRange() (oldest, newest string) {
	return fmt.Sprintf("go%d.%d", goversion.MinSupportedVersionOfGoMajor, goversion.MinSupportedVersionOfGoMinor),
		fmt.Sprintf("go%d.%d", goversion.MaxSupportedVersionOfGoMajor, goversion.MaxSupportedVersionOfGoMinor)
}
