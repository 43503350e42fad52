package scenario

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestCountersAreKeptWithoutTheOperatorsArguments(t *testing.T) {
	t.Parallel()
	dir, written := module(t, "main.go", "package main\n\nfunc main() { println() }\n\nfunc unused() { println() }\n"), t.TempDir()
	operator := exec.Command("go", "run", "-cover", "-covermode=atomic", ".", "--password="+password)
	operator.Dir, operator.Env = dir, append(os.Environ(), "GOCOVERDIR="+written)
	must(t, operator.Run())
	read := func(folder string) (files map[string][]byte, hasPassword bool) {
		entries, err := os.ReadDir(folder)
		must(t, err)
		files = map[string][]byte{}
		for _, entry := range entries {
			content, err := os.ReadFile(filepath.Join(folder, entry.Name()))
			must(t, err)
			files[entry.Name()], hasPassword = content, hasPassword || bytes.Contains(content, []byte(password))
		}
		return files, hasPassword
	}
	files, before := read(written)

	r := &run{Options: Options{Project: projectIn(dir), Env: os.Environ(), Cover: filepath.Join(dir, "cover.out")}, folder: t.TempDir()}
	must(t, keepCounters(filepath.Join(r.folder, "counters"), files))
	if _, after := read(filepath.Join(r.folder, "counters")); !before || after {
		t.Errorf("the password is in the operator's files: %t, and in the run's: %t", before, after)
	}
	coverage, err := r.writeCoverage(t.Context())
	must(t, err)
	profile, err := os.ReadFile(r.Cover)
	must(t, err)
	if coverage.Share != (Share{Statements: 2, Covered: 1, Percent: 50}) || !strings.Contains(string(profile), "p/main.go:3.13,3.26 1 1\n") {
		t.Errorf("the coverage is %+v, with the profile\n%s", coverage, profile)
	}
}
