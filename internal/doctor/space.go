package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
)

const (
	gib = 1 << 30
	// A node image and a cold build of an operator take some GiB between them.
	roomyDisk = 5 * gib
	fullDisk  = 1 * gib
)

// space is the room for one of the folders that devloop fills.
type space struct {
	folder string
	free   uint64
}

// findDisks takes a folder that is yet to be made for its nearest parent.
func findDisks(folders ...string) (disks []space) {
	for _, folder := range folders {
		for at := folder; filepath.IsAbs(at); at = filepath.Dir(at) {
			var stat syscall.Statfs_t
			err := syscall.Statfs(at, &stat)
			if err == nil {
				disks = append(disks, space{folder, stat.Bavail * uint64(stat.Bsize)})
			}
			if !errors.Is(err, syscall.ENOENT) || at == "/" {
				break
			}
		}
	}
	return disks
}

func (f facts) checkDisk() Check {
	const t topic = "disk"
	if len(f.disks) == 0 {
		return t.found(Warning, "the free space cannot be read", "check with `df -h` that some GiB are free")
	}
	fullest := slices.MinFunc(f.disks, func(a, b space) int { return cmp.Compare(a.free, b.free) })
	detail := fmt.Sprintf("%.1f GiB are free for %s", float64(fullest.free)/gib, fullest.folder)
	if fullest.free >= roomyDisk {
		return t.okf("%s", detail)
	}
	return t.found(failedIf(fullest.free < fullDisk), detail,
		fmt.Sprintf("make room for %d GiB: `devloop down` in projects that you have left, `go clean -cache`, or remove unused images from the engine", roomyDisk/gib))
}
