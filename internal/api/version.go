package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/devloop-k8s/devloop/internal/version"
)

// HeaderVersion carries the sender's version of devloop, in requests and in responses.
const HeaderVersion = "Devloop-Version"

// commandPaths are the paths that only devloop's own commands ask for. The others are also asked
// for by the e2e library, which is released apart from devloop and works with any later loop.
var commandPaths = []string{PathStatus, PathEvents, PathSync, PathPause, PathJoin, PathRuns}

// checkVersions returns a *Problem if a command and a loop are different versions of devloop. An
// empty version is that of a devloop too old to send one. Nothing is known of version.Devel, so it passes.
func checkVersions(command, loop string) *Problem {
	if command == loop || command != "" && loop != "" && (command == version.Devel || loop == version.Devel) {
		return nil
	}
	describe := func(v string) string {
		if v == "" {
			return "an older devloop"
		}
		return "devloop " + v
	}
	return &Problem{Stage: StageVersion, Message: fmt.Sprintf("the running loop is %s, and this command is %s; "+
		"run `devloop down --keep-cluster`, which ends any version, and then `devloop up`", describe(loop), describe(command))}
}

// WithVersion returns a handler that tells every client the loop's version, and refuses commands
// of another version. It lets `down` through, since that is how the user ends such a loop.
func WithVersion(next http.Handler, loop string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set(HeaderVersion, loop)
		if problem := checkVersions(req.Header.Get(HeaderVersion), loop); problem != nil && slices.Contains(commandPaths, req.URL.Path) {
			w.WriteHeader(http.StatusConflict)
			_ = json.NewEncoder(w).Encode(problem)
			return
		}
		next.ServeHTTP(w, req)
	})
}
