package localcluster

import "syscall"

// childAttributes ends a child with its parent, even one that panics, and keeps
// Ctrl-C from reaching it, so that the parent can stop things in order.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
