package main

import (
	"fmt"
	"time"

	"github.com/ovnlb/ovnlb/test/lab"
)

const rulesPerVPC = 10

// routers is a lab of VPCs, each with a gateway and some RouterLBRules.
type routers struct {
	api
	north, south *observer
	external     *lab.Subnet
	vpcs, serial int
}

// benchRouters measures whether a change to a RouterLBRule costs more among many.
func benchRouters(s *settings) {
	withLab(lab.Options{ControlPlaneOnly: true}, func(l *lab.Lab) {
		r := &routers{api: newAPI(l), north: observeNorth(l), south: observeSouth(l)}
		r.external = must(l.AddSubnet(lab.SubnetSpec{Name: "external", Provider: "physical", CIDR: "198.18.0.0/20"}))
		controller := must(l.StartController(lab.ProgramOptions{}))
		check(controller.WaitReady())
		smallNorth, smallSouth := r.measure(10, s.samples, controller)
		largeNorth, largeSouth := r.measure(100, s.samples, controller)
		bound("A change to northbound, over that at a tenth", ratio(largeNorth.median(), smallNorth.median()), 2, "x")
		figure("The same to southbound", "%.2fx", ratio(largeSouth.median(), smallSouth.median()))
	})
}

func eipOf(rule int) string { return offset("198.18.8.0", rule).String() }

// write gives a rule a new backend, and returns it.
func (r *routers) write(rule, serial int) (backend string) {
	ip := offset("198.19.0.0", serial)
	check(r.Apply(fmt.Sprintf(`{apiVersion: kubeovn.io/v1, kind: RouterLBRule, metadata: {name: rule-%d},
		spec: {ovnEip: eip-%[1]d, vpc: vpc-%d, endpoints: [%s], ports: [{port: 80}]}}`, rule, rule/rulesPerVPC, ip)))
	return ip.String() + ":80"
}

func (r *routers) grow(vpcs int) {
	for ; r.vpcs < vpcs; r.vpcs++ {
		vpc, first := fmt.Sprint("vpc-", r.vpcs), r.vpcs*rulesPerVPC
		must(r.AddSubnet(lab.SubnetSpec{Name: vpc + "-net", VPC: vpc, CIDR: "10.30.0.0/24"}))
		must(r.external.AddGateway(vpc, r.Nodes[0]))
		inParallel(rulesPerVPC, func(i int) {
			check(r.external.SetEIP(fmt.Sprint("eip-", first+i), lab.Addrs{offset("198.18.8.0", first+i)}))
			r.write(first+i, 0)
		})
	}
}

func (r *routers) measure(vpcs, changes int, controller *lab.Program) (north, south samples) {
	r.grow(vpcs)
	for rule := range vpcs * rulesPerVPC {
		r.south.await(func() bool { return r.south.vips[eipOf(rule)+":80"].backends != "" })
	}
	heading("%d RouterLBRules in %d VPCs", vpcs*rulesPerVPC, vpcs)
	quiesce(r.Lab, time.Second, controller.Process)
	for range changes {
		r.serial++
		rule := r.serial * 7919 % (vpcs * rulesPerVPC)
		quiesce(r.Lab, settleWindow, controller.Process)
		began := time.Now()
		backend := r.write(rule, r.serial)
		north = append(north, r.north.awaitBackend(eipOf(rule)+":80", backend).Sub(began))
		south = append(south, r.south.awaitBackend(eipOf(rule)+":80", backend).Sub(began))
	}
	figure("A backend is replaced, to northbound", "%s", north)
	figure("The same, to southbound", "%s", south)
	figure("northd's own time for a row that is not ovnlb's", "%s", r.floor(changes, controller))
	return north, south
}

// floor times northd alone, on a row that is written directly and is on one router and its switch.
func (r *routers) floor(changes int, controller *lab.Program) (times samples) {
	const name, vip = "floor", "198.18.15.1:80"
	must(r.NBCtl("lb-add", name, vip, "198.19.0.1:80", "--", "lr-lb-add", "vpc-0", name, "--", "ls-lb-add", "vpc-0-net", name))
	for range changes / 4 {
		r.serial++
		backend := offset("198.19.0.0", r.serial).String() + ":80"
		quiesce(r.Lab, settleWindow, controller.Process)
		must(r.NBCtl("--may-exist", "lb-add", name, vip, backend))
		written := r.north.awaitBackend(vip, backend)
		times = append(times, r.south.awaitBackend(vip, backend).Sub(written))
	}
	must(r.NBCtl("lb-del", name))
	return times
}
