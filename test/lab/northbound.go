package lab

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"syscall"
)

// StartNorthbound runs an empty northbound database in dir, and nothing else of a lab. It needs neither
// root nor Isolate. args are more of ovsdb-server's.
// It returns the path of the server's socket, and the function that ends the server.
func StartNorthbound(dir string, args ...string) (socket string, stop func() error, err error) {
	cache, err := cacheDir()
	if err != nil {
		return "", nil, err
	}
	ovnDirs, ovsDirs := ChosenBuild.dirs(cache)
	schema, hasSchema := findIn(ovnDirs, "ovn-nb.ovsschema")
	tool, hasTool := findIn(ovsDirs, "ovsdb-tool")
	program, hasServer := findIn(ovsDirs, "ovsdb-server")
	if !hasSchema || !hasTool || !hasServer {
		return "", nil, errors.New("found no ovsdb-server, ovsdb-tool or northbound schema: run `make setup`, and check OVN_BIN_DIR")
	}
	file, socket := filepath.Join(dir, "nb.db"), filepath.Join(dir, "nb.sock")
	if out, err := exec.Command(tool, "create", file, schema).CombinedOutput(); err != nil {
		return "", nil, fmt.Errorf("creating the database: %w: %s", err, out)
	}
	server := exec.Command(program, file, "--remote=punix:"+socket, "--unixctl="+filepath.Join(dir, "nb.ctl"), "-vconsole:off")
	server.Args = append(server.Args, args...)
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := server.Start(); err != nil {
		return "", nil, err
	}
	stop = func() error {
		err := server.Process.Kill()
		_ = server.Wait() // It reports the signal.
		return err
	}
	return socket, stop, Poll(patience, func() error {
		conn, err := net.Dial("unix", socket)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
