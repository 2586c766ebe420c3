package nft

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// The library's own monitor does not say which table an element is in, nor who changed it.

// monitorBuffer holds the notices of another program's large transaction. If it overflows, our table counts as changed.
const monitorBuffer = 8 << 20

// watchOthers calls changed whenever a socket other than own changes our table, until the result is closed.
func watchOthers(own *netlink.Conn, changed func()) (*netlink.Conn, error) {
	filter, err := allBut(own)
	if err != nil {
		return nil, err
	}
	monitor, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(monitor.SetBPF(filter), monitor.SetReadBuffer(monitorBuffer), monitor.JoinGroup(unix.NFNLGRP_NFTABLES)); err != nil {
		return nil, errors.Join(err, monitor.Close())
	}
	go follow(monitor, changed)
	return monitor, nil
}

// endOfTransaction is the type of the notice that follows each transaction's others.
const endOfTransaction = unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWGEN

// follow calls changed once for each transaction that touches our table. A large one's notices take several reads.
func follow(monitor *netlink.Conn, changed func()) {
	touched := false
	for {
		notices, err := monitor.Receive()
		if errors.Is(err, unix.ENOBUFS) {
			changed()
		} else if err != nil {
			return
		}
		for _, notice := range notices {
			if notice.Header.Type != endOfTransaction {
				touched = touched || isAboutOurTable(notice)
			} else if touched {
				touched = false
				changed()
			}
		}
	}
}

// allBut returns a filter that drops the notices of one socket's transactions. They have its port in their header.
func allBut(own *netlink.Conn) ([]bpf.RawInstruction, error) {
	const portOffset = 12
	return bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: portOffset, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: binary.BigEndian.Uint32(native(own.PID())), SkipTrue: 1},
		bpf.RetConstant{Val: math.MaxUint32},
		bpf.RetConstant{Val: 0},
	})
}

// isAboutOurTable relies on every kind of object having its table's name in the same attribute.
func isAboutOurTable(notice netlink.Message) bool {
	const headerLength = 4
	if len(notice.Data) < headerLength || notice.Data[0] != unix.NFPROTO_INET {
		return false
	}
	attributes, err := netlink.NewAttributeDecoder(notice.Data[headerLength:])
	for err == nil && attributes.Next() {
		if attributes.Type() == unix.NFTA_TABLE_NAME {
			return attributes.String() == TableName
		}
	}
	return false
}
