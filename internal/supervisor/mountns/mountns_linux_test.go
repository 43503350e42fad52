package mountns

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// TestMain lets the test binary be the helper.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != Arg {
		m.Run()
	} else if err := Enter(os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestView(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"volume/key", "single", "machine/run/kept", "machine/covered/hidden", "machine/file"} {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(name+" "), 0o600))
	}
	must(t, os.Symlink(dir+"/machine/run", dir+"/machine/link"))
	self, err := os.Executable()
	must(t, err)
	v := &View{Helper: self, Stage: t.TempDir(), Hostname: "the-pod"}
	if err := v.Try(t.Context(), dir); err != nil {
		t.Skip("this system refuses user namespaces:", err)
	}
	volume, top := dir+"/volume", "/"+filepath.Base(filepath.Dir(dir))
	v.Mounts = []Mount{{dir + "/single", dir + "/machine/covered/inner/single"}, {volume, top}, {volume, dir + "/machine/link/secrets/a"},
		{volume, dir + "/machine/covered"}, {volume, dir + "/machine/file"}}

	command := v.Command([]string{"sh", "-c", `cat "$0/key"; cd machine; cat run/secrets/a/key link/kept covered/inner/single file/key
		test -e covered/hidden || echo $(uname -n) $(id -u) $(grep CapAmb /proc/self/status)`, top})
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	Prepare(cmd)
	got, err := cmd.CombinedOutput()
	want := fmt.Sprintf("volume/key volume/key machine/run/kept single volume/key the-pod %d CapAmb: 0000000000000000\n", os.Getuid())
	if string(got) != want {
		t.Errorf("the program saw %q (%v), want %q", got, err, want)
	}
	for _, path := range []string{top, dir + "/machine/run/secrets", dir + "/machine/covered/inner"} {
		if _, err := os.Lstat(path); err == nil {
			t.Errorf("%s was made on the real disk", path)
		}
	}
	must(t, syscall.Rmdir(v.Stage))

	if err := v.Try(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "mount in a user namespace") {
		t.Errorf("a view that cannot be made gave the error %v", err)
	}
	if !Hides(dir+"/machine/link", dir+"/machine/run/kept") || Hides(dir+"/machine/ru", dir+"/machine/run/kept") {
		t.Error("Hides must follow links, and compare whole names")
	}
}
