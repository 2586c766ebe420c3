package controller

import (
	"testing"
	"time"
)

func TestANorthdThatWasAwayDoesNotPassForASlowOne(t *testing.T) {
	p, now := newPacer(nil), time.Now()
	sample := func(sequence int64, took time.Duration) time.Duration {
		p.written(stamp{sequence, now})
		p.reached(stamp{sequence, now.Add(took)})
		_, cost := p.state()
		return cost
	}
	for i, step := range []struct{ took, want time.Duration }{
		{time.Hour, costGrowth * firstCost},
		{100 * time.Millisecond, 100 * time.Millisecond},
		{time.Hour, 100 * time.Millisecond},
		{600 * time.Millisecond, 600 * time.Millisecond},
	} {
		if got := sample(int64(i+1), step.took); got != step.want {
			t.Errorf("after sample %d the cost is %s, want %s", i, got, step.want)
		}
	}
}

func TestTimingEndsWhenNorthdAnswersFirstOrTheDatabaseIsRestored(t *testing.T) {
	p, now := newPacer(nil), time.Now()
	p.reached(stamp{7, now})
	p.written(stamp{7, now.Add(time.Millisecond)})
	if p.isTiming() {
		t.Error("an answer that came before the write's reply was missed")
	}
	p.written(stamp{8, now})
	p.reached(stamp{2, now})
	if p.isTiming() {
		t.Error("it waits for a sequence number of the database that was replaced")
	}
}
