package lab

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// For the kernel datapath, the program that has the lab runs in a guest, and with it every node, pod and
// outside host. The control plane would be slow there, so an agent runs it on the host. The guest's one
// cable ends in the lab's sealed network namespace, and so it has no route out.

const (
	// DatapathEnv chooses the datapath: "userspace" (the default), "kernel", or "kernel-emulated" to do without KVM.
	DatapathEnv = "OVNLB_LAB_DATAPATH"

	// guestEnv tells the copy in the guest which accelerator it runs under.
	guestEnv = "OVNLB_LAB_GUEST"
	// sharedDir is the same directory on the host and in the guest.
	sharedDir = "/run/shared"
	tapName   = "guest0"
	// longestJob bounds the life of a guest.
	longestJob = time.Hour
)

var (
	agentAddr = netip.MustParsePrefix("172.19.0.1/30")
	guestAddr = netip.MustParsePrefix("172.19.0.2/30")
)

// accelerator is how QEMU runs the guest's code.
type accelerator string

const (
	withKVM  accelerator = "kvm"
	emulated accelerator = "tcg"
)

// InKernel reports whether the switches use the kernel datapath. It is known once Isolate has returned.
func InKernel() bool { return outside != nil }

// Emulated reports whether this is a guest without KVM.
func Emulated() bool { return accelerator(os.Getenv(guestEnv)) == emulated }

// Stretch returns how long to allow here for what is promised within a time. An emulated guest is about four times slower.
func Stretch(promised time.Duration) time.Duration {
	if Emulated() {
		return 4 * promised
	}
	return promised
}

// accelerators returns what to try, in order, or nothing for the userspace datapath.
func accelerators() ([]accelerator, error) {
	switch datapath := os.Getenv(DatapathEnv); datapath {
	case "", "userspace":
		return nil, nil
	case "kernel":
		return []accelerator{withKVM, emulated}, nil
	case "kernel-emulated":
		return []accelerator{emulated}, nil
	default:
		return nil, fmt.Errorf("%s is %q, and not userspace, kernel or kernel-emulated", DatapathEnv, datapath)
	}
}

var errNoBoot = errors.New("the guest did not come up")

// runInGuest runs this program again in a guest, serves it until it ends, and returns whether it succeeded.
func runInGuest(accelerators []accelerator) (succeeded bool, err error) {
	outputs, err := serveAgent()
	if err != nil {
		return false, err
	}
	for _, a := range accelerators {
		succeeded, err = boot(a, outputs)
		if !errors.Is(err, errNoBoot) {
			break
		}
		fmt.Fprintf(os.Stderr, "lab: no guest with the accelerator %s\n", a)
	}
	return succeeded, err
}

// layTap makes the host's end of the guest's cable. The nodes' cables to the API server are behind it.
func layTap() error {
	tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: tapName}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI}
	if err := netlink.LinkAdd(tap); err != nil {
		return fmt.Errorf("making the guest's tap: %w", err)
	}
	return errors.Join(linkUp(tapName), addAddress(tapName, agentAddr), addRoute(tapName, managementNetwork, Addrs{guestAddr.Addr()}, 0))
}

func boot(a accelerator, outputs <-chan net.Conn) (succeeded bool, err error) {
	qemu, err := qemuCommand(a)
	if err != nil {
		return false, err
	}
	console := &console{failed: make(chan struct{}, 1)}
	qemu.Stdout, qemu.Stderr = console, console
	if err := errors.Join(writeJob(a), qemu.Start()); err != nil {
		return false, fmt.Errorf("starting the guest (run `make setup-kernel`): %w", err)
	}
	ended := make(chan struct{})
	go func() {
		_ = qemu.Wait() // It only ever ends by a failure or by being killed.
		close(ended)
	}()
	defer func() {
		_ = qemu.Process.Kill() // It may have ended already.
		<-ended
		if err != nil {
			err = fmt.Errorf("%w; its console:\n%s", err, &console.text)
		}
	}()

	// KVM can be there and not work, as in some guests of its own.
	bootTime := map[accelerator]time.Duration{withKVM: 45 * time.Second, emulated: 5 * time.Minute}[a]
	select {
	case output := <-outputs:
		fmt.Fprintf(os.Stderr, "lab: the kernel datapath is in a guest, under the accelerator %s\n", a)
		return relay(output)
	case <-ended:
	case <-console.failed:
	case <-time.After(bootTime):
	}
	return false, errNoBoot
}

// console keeps what QEMU prints.
type console struct {
	text strings.Builder
	// failed is told when KVM has given up, after which QEMU only waits.
	failed chan struct{}
}

func (c *console) Write(data []byte) (int, error) {
	c.text.Write(data)
	if len(c.failed) == 0 && strings.Contains(c.text.String(), "KVM internal error") {
		c.failed <- struct{}{}
	}
	return len(data), nil
}

// relay prints the guest's output until its job ends.
func relay(output net.Conn) (succeeded bool, err error) {
	if err := output.SetDeadline(time.Now().Add(longestJob)); err != nil {
		return false, err
	}
	if _, err := io.Copy(os.Stdout, output); err != nil {
		return false, fmt.Errorf("reading the guest's output: %w", err)
	}
	var status []byte
	err = Poll(patience, func() (err error) {
		status, err = os.ReadFile(filepath.Join(sharedDir, "status"))
		if err == nil && len(status) == 0 {
			err = errors.New("the job's status is empty")
		}
		return err
	})
	return string(status) == "0\n", err
}

// writeJob leaves the arguments with which env(1) starts this program in the guest.
func writeJob(a accelerator) error {
	self, selfErr := os.Executable()
	dir, dirErr := os.Getwd()
	job := slices.Concat([]string{"--chdir=" + dir}, os.Environ(), []string{guestEnv + "=" + string(a), self}, os.Args[1:])
	return errors.Join(selfErr, dirErr, os.WriteFile(filepath.Join(sharedDir, "job"), []byte(strings.Join(job, "\x00")), 0o600))
}

func qemuCommand(a accelerator) (*exec.Cmd, error) {
	cache, err := cacheDir()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(cache, "guest")
	if _, err := os.Stat(filepath.Join(dir, "initramfs")); err != nil {
		return nil, fmt.Errorf("found no guest kernel: run `make setup-kernel`: %w", err)
	}
	// With two emulated processors, one can run stale code while the other patches the kernel, which then panics.
	processor := map[accelerator][]string{withKVM: {"-accel", "kvm", "-cpu", "host", "-smp", "2"}, emulated: {"-accel", "tcg", "-smp", "1"}}[a]
	return exec.Command("qemu-system-x86_64", append(processor,
		"-m", "3072", "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-kernel", filepath.Join(dir, "kernel"), "-initrd", filepath.Join(dir, "initramfs"),
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests tsc=reliable",
		"-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
		"-virtfs", "local,path="+sharedDir+",mount_tag=shared,security_model=none",
		"-netdev", "tap,id=cable,ifname="+tapName+",script=no,downscript=no", "-device", "virtio-net-pci,netdev=cable,romfile=",
	)...), nil
}

// settleInGuest connects the copy in the guest to the agent, and sends its output there.
func settleInGuest() (err error) {
	outerPID = os.Getpid()
	err = errors.Join(linkUp("lo"), linkUp("eth0"), enableForwarding(), addAddress("eth0", guestAddr),
		addRoute("eth0", hostPrefix(apiServerAddr), Addrs{agentAddr.Addr()}, 0))
	if err != nil {
		return err
	}
	if outside, err = dialAgent(); err != nil {
		return err
	}
	conn, err := net.DialTCP("tcp4", nil, agentPort(outputPort))
	if err != nil {
		return err
	}
	output, err := conn.File()
	if err != nil {
		return err
	}
	return errors.Join(unix.Dup2(int(output.Fd()), 1), unix.Dup2(int(output.Fd()), 2), unix.SetNonblock(1, false), output.Close(), conn.Close())
}
