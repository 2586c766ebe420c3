package serve

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAStuckLoopIsNotAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := Watchdog{Limit: time.Minute}
		for _, step := range []struct {
			name   string
			mark   func()
			passes time.Duration
			want   int
		}{
			{"waiting for work", w.Idle, time.Hour, http.StatusOK},
			{"a slow step", w.Busy, 59 * time.Second, http.StatusOK},
			{"another slow step", w.Busy, 59 * time.Second, http.StatusOK},
			{"a step that does not end", w.Busy, 61 * time.Second, http.StatusServiceUnavailable},
			{"waiting again", w.Idle, 0, http.StatusOK},
		} {
			step.mark()
			time.Sleep(step.passes)
			reply := httptest.NewRecorder()
			if probe(w.Check)(reply, nil); reply.Code != step.want {
				t.Errorf("%s: got %d %s; want %d", step.name, reply.Code, reply.Body, step.want)
			}
		}
	})
}
