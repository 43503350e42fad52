package mountns

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

// These are from linux/capability.h and linux/prctl.h.
const (
	capSysAdmin          = 21
	prCapAmbient         = 47
	prCapAmbientClearAll = 4
)

func unshare(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	attr := cmd.SysProcAttr
	attr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS
	attr.UidMappings, attr.GidMappings = sameIDs(os.Geteuid(), "/proc/self/uid_map"), sameIDs(os.Getegid(), "/proc/self/gid_map")
	// A user other than root would lose the right to mount when the helper is executed.
	attr.AmbientCaps = []uintptr{capSysAdmin}
}

// sameIDs maps IDs to themselves. An ordinary user may map only their own. Root maps all that the file table
// lists, or it could no longer open other users' files.
func sameIDs(own int, table string) []syscall.SysProcIDMap {
	content, err := os.ReadFile(table)
	if err != nil || os.Geteuid() != 0 {
		return []syscall.SysProcIDMap{{ContainerID: own, HostID: own, Size: 1}}
	}
	var ranges []syscall.SysProcIDMap
	for _, line := range strings.Split(string(content), "\n") {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	return ranges
}

// Enter takes the arguments that follow Arg. It makes the view's mounts, and replaces this process by the
// command. Without a command, it returns nil once the mounts are made.
func Enter(args []string) error {
	var v View
	if len(args) == 0 || json.Unmarshal([]byte(args[0]), &v) != nil {
		return errors.New("want the arguments: VIEW [COMMAND]")
	}
	// Prepare denies setgroups, which the machine's own namespace never does. Mounts made there would reach every process.
	if setgroups, _ := os.ReadFile("/proc/self/setgroups"); string(setgroups) != "deny\n" {
		return errors.New("the helper was not started in a user namespace")
	}
	dir, err := syscall.Getwd()
	if err != nil {
		return err
	}
	if err := v.assemble(); err != nil {
		return err
	}
	if err := switchRoot(v.Stage); err != nil {
		return fmt.Errorf("switch to the root folder with the mounts: %w", err)
	}
	if v.Hostname != "" {
		if err := syscall.Sethostname([]byte(v.Hostname)); err != nil {
			return fmt.Errorf("set the host name %s: %w", v.Hostname, err)
		}
	}
	if err := os.Chdir(dir); err != nil || len(args) == 1 {
		return err
	}
	return execute(args[1:])
}

// assemble builds the view on the stage. A mount needs a file or folder to cover, and none may be created on the
// real disk. So the view's root is a tmpfs, which mirrors each real folder that lacks an entry.
func (v *View) assemble() error {
	// The stage is unbindable, so that binding a folder above it does not copy the view into itself.
	for _, step := range []struct {
		target, kind, options string
		flags                 uintptr
	}{
		{target: "/", flags: syscall.MS_REC | syscall.MS_SLAVE},
		{target: v.Stage, kind: "tmpfs", options: "mode=0755"},
		{target: v.Stage, flags: syscall.MS_UNBINDABLE},
	} {
		if err := syscall.Mount(step.kind, step.target, step.kind, step.flags, step.options); err != nil {
			return fmt.Errorf("mount in a user namespace: %w", err)
		}
	}
	mounts := slices.Clone(v.Mounts)
	for i := range mounts {
		mounts[i].Target = resolve(mounts[i].Target)
	}
	slices.SortStableFunc(mounts, func(a, b Mount) int { return strings.Compare(a.Target, b.Target) })
	var missing []string
	for i, m := range mounts {
		source, err := os.Stat(m.Source)
		if err != nil {
			return err
		}
		if point := pointInOuter(mounts[:i], m.Target); point != "" {
			err = makePoint(point, source.IsDir())
		} else if target, statErr := os.Stat(m.Target); statErr != nil || target.IsDir() != source.IsDir() {
			// The stage holds no mount yet, so this cannot reach the real disk.
			missing, err = append(missing, m.Target), makePoint(v.Stage+m.Target, source.IsDir())
		}
		if err != nil {
			return err
		}
	}
	v.mirror("/", missing)
	for _, m := range mounts {
		if err := bind(m.Source, v.Stage+m.Target); err != nil {
			return fmt.Errorf("mount %s: %w", m.Target, err)
		}
	}
	return nil
}

// pointInOuter returns where target lies in the source of the last mount that contains it, or "" if none does.
func pointInOuter(mounts []Mount, target string) (point string) {
	for _, outer := range mounts {
		if Within(outer.Target, target) {
			point = outer.Source + strings.TrimPrefix(target, outer.Target)
		}
	}
	return point
}

// mirror gives the stage each entry of the real folder dir, except the missing targets. It leaves out an entry that
// cannot be read or has just gone, which the program could not have used either.
func (v *View) mirror(dir string, missing []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case slices.Contains(missing, path):
		case slices.ContainsFunc(missing, func(target string) bool { return Within(path, target) }):
			v.mirror(path, missing)
		case entry.Type()&os.ModeSymlink != 0:
			if target, err := os.Readlink(path); err == nil {
				_ = os.Symlink(target, v.Stage+path)
			}
		case makePoint(v.Stage+path, entry.IsDir()) == nil && bind(path, v.Stage+path) != nil:
			_ = os.Remove(v.Stage + path)
		}
	}
}

// makePoint makes an empty folder or file for a mount to cover, unless there is one.
func makePoint(path string, isDir bool) error {
	if isDir {
		return os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

func bind(source, target string) error {
	return syscall.Mount(source, target, "", syscall.MS_BIND|syscall.MS_REC, "")
}

// switchRoot makes dir the root folder, in the way that pivot_root(2) describes under "NOTES".
func switchRoot(dir string) error {
	if err := os.Chdir(dir); err != nil {
		return err
	}
	if err := syscall.PivotRoot(".", "."); err != nil {
		return err
	}
	return syscall.Unmount(".", syscall.MNT_DETACH)
}

// execute replaces this process by command, which does not inherit the right to mount.
func execute(command []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return err
	}
	// Capabilities belong to a thread.
	runtime.LockOSThread()
	if _, _, errno := syscall.RawSyscall6(syscall.SYS_PRCTL, prCapAmbient, prCapAmbientClearAll, 0, 0, 0, 0); errno != 0 {
		return fmt.Errorf("give up the right to mount: %w", errno)
	}
	return fmt.Errorf("run %s: %w", path, syscall.Exec(path, command, os.Environ()))
}
