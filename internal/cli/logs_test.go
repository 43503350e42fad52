package cli

import (
	"encoding/json"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/version"
)

// serveLog stands in for a loop whose first operator has logged past, and goes on to log future. The stream of new
// lines begins with the last past one, as it does if that line comes between a client's two requests.
func (p project) serveLog(past, future []string) {
	root, err := config.FindRoot(p.dir)
	must(p.t, err)
	socket := api.SocketPath(root)
	must(p.t, os.MkdirAll(filepath.Dir(socket), 0o700))
	listener, err := net.Listen("unix", socket)
	must(p.t, err)
	var events []api.Event
	for i, line := range append(past, future...) {
		at := time.Unix(int64(i), 0)
		events = append(events, api.Event{Type: api.EventLog, Time: at, Operator: "webhook", Text: "hooked"}, api.Event{Type: api.EventLog, Time: at, Text: line})
	}
	mux := http.NewServeMux()
	mux.HandleFunc(api.PathStatus, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(api.Status{Running: true, Operators: []api.NamedOperator{{Name: config.FirstOperator}, {Name: "webhook"}}})
	})
	mux.HandleFunc(api.PathEvents, func(w http.ResponseWriter, r *http.Request) {
		for i, e := range events {
			if r.FormValue("history") == "true" && i/2 < len(past) || r.FormValue("follow") == "true" && i/2 >= len(past)-1 {
				_ = json.NewEncoder(w).Encode(e)
			}
		}
	})
	go func() { _ = http.Serve(listener, api.WithVersion(mux, version.String())) }()
	p.t.Cleanup(func() { _ = listener.Close() })
}

func TestLogs(t *testing.T) {
	const (
		plain   = "says: \x1b[32mhello\x1b[0m to shop-2"
		verbose = "T\tDEBUG\tLooking\t" + `{"namespace": "shop"}`
		failed  = "T\tERROR\tReconciler error\t" + `{"namespace": "shop", "name": "one", "error": "no disk"}`
		stack   = "main.reconcile\n\t/src/other/main.go:1\n"
		// klog writes the namespace after an error of several lines.
		joined = `E0102 03:04:05.6 1 a.go:9] "Failed" err=<` + "\n\tfirst\n\tsecond\n > namespace=\"other\"\n"
		crash  = "panic: boom\n\ngoroutine 1 [running]:\nmain.main()\n"

		shownPlain   = "says: hello to shop-2\n"
		shownVerbose = "T DBG shop Looking\n"
		shownFailed  = `T ERR shop/one Reconciler error error="no disk"` + "\n" + stack
		shownJoined  = "0102 03:04:05.6 ERR Failed err=< pid=1 caller=a.go:9\n\tfirst\n\tsecond\n > namespace=\"other\"\n"
	)
	p := newProject(t)
	p.serveLog(strings.Split(plain+"\n"+verbose+"\n"+failed+"\n"+stack+joined+strings.TrimSuffix(crash, "\n"), "\n"), []string{"\t/src/main.go:3", verbose})
	for args, want := range map[string]string{
		"":                               shownPlain + shownVerbose + shownFailed + shownJoined + crash,
		"--level info --tail 99":         shownPlain + shownFailed + shownJoined + crash,
		"--level ERROR":                  shownFailed + shownJoined + crash,
		"-n shop":                        shownVerbose + shownFailed,
		"-n shop-2":                      shownPlain,
		"--namespace other":              shownJoined,
		"--tail 2":                       shownJoined + crash,
		"--tail 0":                       "",
		"-n shop --tail 1 --raw":         failed + "\n" + stack,
		"-f --tail 1":                    crash + "\t/src/main.go:3\n" + shownVerbose,
		"-f --tail 0 -n shop":            shownVerbose,
		"-f --operator webhook --tail 1": "hooked\nhooked\nhooked\n",
	} {
		if got := p.run(0, strings.Fields("logs "+args)...); got != want {
			t.Errorf("logs %s:\n got %q\nwant %q", args, got, want)
		}
	}
	for args, want := range map[string]string{
		"--level loud": "debug, info, warn and error", "-n Shop/one": "cannot be a namespace", "--tail -2": "0 or more", "--tail few": `"--tail"`,
	} {
		var said strings.Builder
		if code := Main(strings.Fields("logs "+args), p.env, Streams{Out: &said, Err: &said}); code != exitUsage || !strings.Contains(said.String(), want) {
			t.Errorf("logs %s: exit %d, %s", args, code, &said)
		}
	}
	p.wantCompletions("logs -n ", "shop|")
	p.wantCompletions("logs --level ", "debug|info|warn|error|")
}
