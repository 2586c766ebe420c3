package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	isolatedEnv = "OVNLB_LAB_ISOLATED"

	// interruptGrace is how long the isolated process may spend on a signal before it is killed.
	interruptGrace = 3 * time.Second
)

// outerPID is this process's id as the rest of the machine sees it; 0 until it is isolated.
var outerPID int

// Isolate runs the program again as the first process of new network, mount and PID namespaces,
// and returns only in that copy. Call it first in main or TestMain. If DatapathEnv asks for the
// kernel's, that copy boots a guest, and Isolate returns in a third copy inside it.
//
// Clean-up is thereby left to the kernel: however the copy ends, its processes,
// links and files end with it. It also has no route to anything outside.
func Isolate() {
	here, code, err := isolate()
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
	if !here {
		os.Exit(code)
	}
}

// isolate reports whether this copy is the one to go on. If it is not, code is how that one ended.
func isolate() (here bool, code int, err error) {
	if os.Getenv(guestEnv) != "" {
		return true, 0, settleInGuest()
	}
	if os.Getenv(isolatedEnv) == "" || os.Getpid() != 1 {
		code, err = runIsolated()
		return false, code, err
	}
	guests, err := accelerators()
	if err := errors.Join(err, furnishNamespaces()); err != nil || len(guests) == 0 {
		return true, 0, err
	}
	succeeded, err := runInGuest(guests)
	if !succeeded {
		code = 1
	}
	return false, code, err
}

// OuterPID is the id to give nsenter, from outside, to join the lab's namespaces.
func OuterPID() int { return outerPID }

func runIsolated() (exitCode int, err error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("making network namespaces takes root: run this as root")
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	// The parent-death signal follows the thread that forked, not the process.
	runtime.LockOSThread()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)

	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolatedEnv+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("making namespaces, which takes CAP_SYS_ADMIN (in a container, --privileged): %w", err)
	}
	go func() {
		// Both calls fail only if the process has gone, which is the aim.
		_ = cmd.Process.Signal(<-signals)
		time.AfterFunc(interruptGrace, func() { _ = cmd.Process.Kill() })
	}()

	var exit *exec.ExitError
	if err := cmd.Wait(); !errors.As(err, &exit) {
		return 0, err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return exit.ExitCode(), nil
}

func furnishNamespaces() error {
	// The old /proc still counts in the parent's PID namespace.
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return err
	}
	if outerPID, err = strconv.Atoi(self); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	// Besides holding the lab's files, this hides the sockets of any OVS that the machine runs.
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mounting /run: %w", err)
	}
	return errors.Join(linkUp("lo"), addAddress("lo", hostPrefix(apiServerAddr)))
}
