package failpoint

import (
	_ "embed" // For the reporter's source.
	"strings"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// ReporterFile is the name of the reporter, a file that the overlay adds to an operator's main package. It wraps
// controller-runtime's logger, and tells the supervisor when each reconcile begins and ends.
const ReporterFile = "zz_devloop_reconciles.go"

//go:embed reporter.go.txt
var reporterSource string

// Reporter returns the reporter's source. alias is the import path of a package whose variable Log is a copy of
// controller-runtime's log.Log, or else of that package itself.
func Reporter(alias string) string {
	return strings.NewReplacer("ALIAS", alias, "VARIABLE", wire.EnvFailpoints).Replace(reporterSource)
}
