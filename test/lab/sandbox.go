package lab

// Sandbox returns the network namespace of a pod that the lab runs, by its name in /run/netns: "<pod>.<namespace>".
func (l *Lab) Sandbox(name string) *Host {
	return &Host{Name: name, lab: l, ns: &namespace{name: name}}
}
