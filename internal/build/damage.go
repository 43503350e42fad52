package build

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
)

// The go command judges an earlier output by its first bytes. It takes one that a power cut has
// shortened to be up to date, and refuses to replace one that does not look like a program.

// Vouch records the checksum of a file that the go command has just written. A failure only costs
// the next build its shortcut.
func Vouch(path string) { _ = os.WriteFile(path+".crc", []byte(checksum(path)), 0o600) }

// DropDamaged removes a file unless it is what Vouch last saw there.
func DropDamaged(path string) {
	if vouched, err := os.ReadFile(path + ".crc"); err != nil || string(vouched) != checksum(path) {
		_ = os.Remove(path)
	}
}

func checksum(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return "unreadable"
	}
	defer func() { _ = f.Close() }()
	hash := crc32.NewIEEE()
	size, _ := io.Copy(hash, f)
	return fmt.Sprintf("%d %08x", size, hash.Sum32())
}
