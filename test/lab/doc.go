// Package lab runs a small Kube-OVN cluster on one machine, for tests, the demo and benchmarks.
//
// etcd, kube-apiserver, kube-controller-manager, OVN and Open vSwitch are real, and so are the
// packets. The lab itself plays the kubelet, Kube-OVN and MetalLB. It needs root and `make setup`.
//
// # A test
//
//	func TestMain(m *testing.M) { lab.Isolate(); m.Run() }
//
//	l, err := lab.Start(lab.Options{})
//	defer l.Close() // Fails if any log has a race report.
//	controller, err := l.StartController(lab.ProgramOptions{Args: []string{"--enable-ovn-lb-prefer-local"}})
//	err = controller.WaitReady()
//	err = l.StartDaemons(lab.ProgramOptions{})
//	pods, err := l.AddPods(
//		lab.PodSpec{Name: "web", Node: l.Nodes[0], Labels: map[string]string{"app": "web"}},
//		lab.PodSpec{Name: "client", Node: l.Nodes[1]})
//	err = l.Apply(serviceYAML)
//	ips, err := l.ClusterIPs("default", "web")
//	pods[1].Sample(lab.To(lab.TCP, ips.V4(), 80), 20).Servers() // ["web"], once ovnlb has acted
//
// A process has one lab at a time; processes do not disturb each other. Methods that change the
// topology (nodes, subnets, announcements) are for one goroutine at a time. Connections, API
// calls, commands and the methods of [Process] are safe from any.
//
// # Where to look
//
//   - Kubernetes: [Lab.Apply], [Lab.Delete], [Lab.Events], [Lab.Kubectl], Lab.Kube, Lab.Dynamic.
//   - OVN: [Lab.Rows], [Lab.NBList], [Lab.NBCtl], [Lab.SBCtl], [Lab.Sync], [Lab.NBLeader].
//   - A node's switch: [Node.Flows], [Switch.VSCtl], [Switch.OFCtl], [Node.RecreateBridge].
//   - Networks: [Lab.AddSubnet], [Lab.AddProvider], [Subnet.SetU2O], [Lab.AddNode], [Lab.PauseVips].
//   - Pods: [PodSpec], [Pod.SetReady], [Pod.Terminate], [Pod.StopServing], [Pod.Migrate].
//   - MetalLB: [Subnet.Announce], [Announcement.MoveTo], [Lab.SetIngress], [Subnet.SendToMAC].
//   - Kube-OVN's features: [Lab.AddPolicy], [Subnet.SetPrivate], [Gateway.AddSNAT], [Gateway.AddFloatingIP], [Lab.SkipConntrack].
//   - Traffic: [Host.Connect], [Host.Sample], [Host.Open], [Host.Serve].
//   - Faults: every program is a [Process]. After a failure, [Lab.DumpLogs].
//
// Lab.NativeLocality and Lab.PlainUnderlay say what the OVN build can do. Both take Kube-OVN's patches.
//
// # Addresses
//
//	Services       192.0.2.0/24     2001:db8:96::/112
//	ovn-default    10.16.0.0/16     fd00:10:16::/64
//	join           100.64.0.0/16    fd00:100:64::/64
//	nodes, Remote  172.18.0.0/16    fd00:172:18::/64
//	underlays      198.51.100.0/24  2001:db8:100::/64   by convention; cut it into /26s for several
//	rule VIPs      203.0.113.0/24   2001:db8:113::/64   by convention
//
// On an underlay, .1 is the gateway, .2 the U2O port, .3 Lab.Outside, .4 to .11 the nodes,
// .12 to .15 spare, and .16 to .31 MetalLB's pool. All those are in excludeIps; pods come after.
//
// # Environment
//
//	OVN_BIN_DIR         another OVN build; ../sbin and ../share are searched too
//	KUBEBUILDER_ASSETS  etcd and Kubernetes programs to use first
//	OVNLB_BIN_DIR       ovnlb's binaries (default bin/)
//	OVNLB_CACHE         where hack/setup.sh put its programs
//	OVNLB_LAB_LOGS      a directory to copy the logs into at Close
//	OVNLB_LAB_DATAPATH  userspace (the default), kernel or kernel-emulated; see [DatapathEnv]
//
// Real programs can take the place of played ones: see [Lab.StartKubeProxies], [Lab.StartMetalLB],
// [Lab.StartKubeOVN] and [Lab.StartKubeOVNDaemons].
//
// # What is not real
//
// Without kube-proxy a node cannot reach a cluster IP, and an [Announcement] has a stand-in for it.
// Outside a guest, the datapath and its conntrack are Open vSwitch's userspace ones, and SCTP goes as
// far as INIT ACK, over raw sockets, so a kernel with the sctp module loaded would abort it.
// The databases' files are in memory. Vip objects get no finalizer.
package lab
