package lab

// RepeatSourcePort makes the next connection start from the last one's port, as if the ports had gone round.
func RepeatSourcePort() { lastSourcePort.Store(lastSourcePort.Load() - 1) }
