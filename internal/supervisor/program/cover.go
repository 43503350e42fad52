package main

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

// countersTimeout is how long an operator may take to save its counters. On a busy node, a pod with a low CPU
// request can wait seconds for its turn.
const countersTimeout = 10 * time.Second

// coverFolder returns where an operator with coverage would keep its files, or "" if it has no such place.
func (r *runner) coverFolder() string {
	if r.store != nil {
		return filepath.Join(r.store.dir, wire.CoverFolder)
	}
	return r.spec.CoverFolder
}

// saveCounters has an operator with coverage save its counters, which a signal or a panic would lose. It returns at
// once for any other operator, which has made no folder. p may be nil.
func (p *process) saveCounters() {
	if p == nil || p.coverFolder == "" {
		return
	}
	request := filepath.Join(p.coverFolder, wire.CoverRequest)
	err := os.WriteFile(request, nil, 0o600)
	for limit := time.Now().Add(countersTimeout); err == nil && !p.dead.Load() && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
		_, err = os.Stat(request)
	}
}

// answer releases an intercepted write or failpoint. A failpoint's panic may end the operator.
func (r *runner) answer(a wire.Answer) {
	if a.Action != nil && a.Action.Kind == "panic" {
		r.mu.Lock()
		p := r.current
		r.mu.Unlock()
		p.saveCounters()
	}
	r.tap.faults.answer(a)
}

// takeCoverage removes the folder of a process that has ended, and returns its files by name. Each file of counters
// includes the earlier ones of its process, so only the last is returned.
func takeCoverage(folder string) map[string][]byte {
	entries, _ := os.ReadDir(folder)
	files := map[string][]byte{}
	for i, entry := range entries {
		name := entry.Name()
		outdated := strings.HasPrefix(name, wire.CountersPrefix) && i+1 < len(entries) &&
			strings.HasPrefix(entries[i+1].Name(), strings.TrimSuffix(name, filepath.Ext(name))+".")
		// A file that is still being written has a name that begins with "tmp".
		if content, err := os.ReadFile(filepath.Join(folder, name)); err == nil && !outdated && strings.HasPrefix(name, "cov") {
			files[name] = content
		}
	}
	_ = os.RemoveAll(folder)
	return files
}
