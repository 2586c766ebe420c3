package healthcheck

import "time"

// StallTime is how long the switch, or this program, may be held up before the silence of a backend proves nothing.
const StallTime = 500 * time.Millisecond

// loopback counts the frames that are sent at each tick to come straight back, by the way that backends' answers take.
// Any pod can congest that way, as with a flood of ARP requests. Its neighbours must not then be taken for dead.
type loopback struct{ sent, returned uint32 }

// NextLoopback returns the number of this tick's frame.
func (p *Prober) NextLoopback() uint32 {
	if p.loopback.sent-p.loopback.returned >= uint32(StallTime/TickInterval) {
		p.Doubt()
	}
	p.loopback.sent++
	return p.loopback.sent
}

// LoopedBack takes the number of a frame that has come back.
func (p *Prober) LoopedBack(serial uint32) {
	if serial != p.loopback.returned+1 {
		p.Doubt()
	}
	p.loopback.returned = serial
}
