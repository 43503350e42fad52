package wire

// An operator that was built with coverage keeps the files of Go's coverage runtime in a folder, which it makes itself.
const (
	// EnvCover gives an operator on the host that folder. In a pod it is CoverFolder, in PodStore.
	EnvCover    = "DEVLOOP_COVER"
	CoverFolder = "cover"
	// CoverRequest is a file in that folder. When it appears, the operator saves its counters and removes it.
	CoverRequest = "request"
	// CountersPrefix begins the name of a file of counters, which ends with a dot and the time of writing.
	CountersPrefix = "covcounters."
)
