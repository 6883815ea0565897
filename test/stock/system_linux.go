package stock

import (
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// dieWithParent leaves no program behind when a test is killed or times out.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

func unshare() (handle *os.File, err error) {
	err = onBorrowedThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		handle, err = os.Open(threadNamespace)
		return err
	})
	return handle, err
}

func enter(handle *os.File, f func() error) error {
	return onBorrowedThread(func() error {
		if err := unix.Setns(int(handle.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// onBorrowedThread gives the thread back instead of letting it end, which
// would kill the programs that it started.
func onBorrowedThread(f func() error) (err error) {
	runtime.LockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	defer func() {
		if back := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); back == nil {
			runtime.UnlockOSThread()
		} else if err == nil {
			err = back
		}
	}()
	return f()
}
