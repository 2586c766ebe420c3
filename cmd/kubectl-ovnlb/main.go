// Command kubectl-ovnlb is the kubectl plugin that shows, checks and removes what ovnlb programs.
package main

import (
	"context"
	"os"

	"github.com/go-logr/logr"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"github.com/ovnlb/ovnlb/pkg/cli"
)

func main() {
	// client-go logs errors that it also returns, so they would be printed twice.
	klog.SetLogger(logr.Discard())
	os.Exit(cli.Main(context.Background(), os.Args, genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}))
}
