package lab

import (
	"errors"
	"os"
	"path/filepath"
)

// BackUpNorthbound returns a standalone database file with what the northbound database holds now.
func (l *Lab) BackUpNorthbound() (string, error) {
	leader, err := l.NBLeader()
	if err != nil {
		return "", err
	}
	backup, err := l.Run("ovsdb-client", "backup", l.nbSockets()[leader], "OVN_Northbound")
	return backup + "\n", err
}

// RestoreNorthbound stops the northbound server and starts it on a backup, so rows keep their UUIDs.
func (l *Lab) RestoreNorthbound(backup string) error {
	if l.options.Raft {
		return errors.New("only a standalone northbound database can be restored")
	}
	server := l.NB[0]
	return inOrder(
		server.Kill,
		func() error { return os.WriteFile(filepath.Join(l.Dir, server.Name+".db"), []byte(backup), 0o600) },
		server.Start,
	)
}
