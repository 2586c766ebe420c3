// Demo applies the manifests in yamls/examples to a lab, and shows with real
// connections who answers each client. It exits 1 if an example does not do what it says.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/ovnlb/ovnlb/test/examples"
	"github.com/ovnlb/ovnlb/test/lab"
)

func main() {
	keep := flag.Bool("keep", false, "leave the lab up until Ctrl-C")
	locality := flag.String("locality", "", "the controller's --locality (default: none is given)")
	flag.Parse()

	lab.Isolate()
	if err := run(*locality, *keep); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(locality string, keep bool) (err error) {
	fmt.Println("Starting Kubernetes, OVN and three nodes in network namespaces...")
	began := time.Now()
	l, err := lab.Start(lab.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()

	controller, err := startOVNLB(l, locality)
	if err != nil {
		return err
	}
	fmt.Printf("Up in %.0f s.\n", time.Since(began).Seconds())

	if err = errors.Join(examples.Play(l), examples.PlayWithoutKubeProxy(l)); err != nil {
		fmt.Fprintf(os.Stderr, "\nThe controller's log ends:\n%s\n", controller.Tail(20))
	} else {
		fmt.Println("\nEvery example does what it says.")
	}
	if keep {
		return errors.Join(err, stayUp(l))
	}
	return err
}

func startOVNLB(l *lab.Lab, locality string) (*lab.Program, error) {
	args := []string{"--enable-ovn-lb-prefer-local=true", lab.ReplaceKubeProxy}
	if locality != "" {
		args = append(args, "--locality="+locality)
	}
	fmt.Println("Starting ovnlb-controller", strings.Join(args, " "), "and a daemon on each node...")
	controller, err := l.StartController(lab.ProgramOptions{Args: args})
	if err != nil {
		return nil, err
	}
	return controller, errors.Join(l.StartDaemons(lab.ProgramOptions{}), controller.WaitReady())
}

func stayUp(l *lab.Lab) error {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	script := "#!/bin/sh\n"
	for _, variable := range l.Env() {
		script += "export '" + strings.ReplaceAll(variable, "'", `'\''`) + "'\n"
	}
	path := filepath.Join(l.Dir, "exec")
	if err := os.WriteFile(path, []byte(script+`exec "$@"`+"\n"), 0o755); err != nil {
		return err
	}
	fmt.Printf(`
The lab is up. From another terminal, as root:

  lab() { nsenter --target %d --net --mount --pid --wd %s "$@"; }

  lab kubectl get services,switch-lb-rules
  lab ovn-nbctl list Load_Balancer
  lab ovs-ofctl dump-flows unix:%s/%s.mgmt
  lab nsenter --net=/run/netns/client-1.default bash -c 'exec 3<>/dev/tcp/%s/80; echo >&3; head -1 <&3'
  lab ls %s/log

Ctrl-C ends it and removes everything.
`, lab.OuterPID(), path, l.Nodes[0].RunDir, l.Provider(examples.ProviderName).Bridge, examples.RuleVIP, l.Dir)
	<-interrupted.Done()
	return nil
}
