package e2e

import (
	"os"

	"golang.org/x/sys/unix"
)

func traced() bool {
	const pTraced = 0x800 // P_TRACED in sys/proc.h
	info, err := unix.SysctlKinfoProc("kern.proc.pid", os.Getpid())
	return err == nil && info.Proc.P_flag&pTraced != 0
}
