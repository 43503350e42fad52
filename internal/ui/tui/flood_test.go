package tui

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/charmbracelet/x/vt"
	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/scenario"
)

// terminal is the real program on a pseudo-terminal, with an emulator at the other end.
type terminal struct {
	io.Writer
	mu       sync.Mutex
	emulator *vt.Emulator
	drawn    chan struct{}
	ended    chan error
	// restored reports whether the terminal's modes are those from before the program.
	restored func() bool
}

func startTerminal(ctx context.Context, tb testing.TB, width, height int, o Options) *terminal {
	outer, inner, err := pty.Open()
	if err == nil {
		err = pty.Setsize(outer, &pty.Winsize{Cols: uint16(width), Rows: uint16(height)})
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _, _ = inner.Close(), outer.Close() })
	before, _ := term.GetState(int(inner.Fd()))
	t := &terminal{Writer: outer, emulator: vt.NewEmulator(width, height), drawn: make(chan struct{}, 1), ended: make(chan error, 1)}
	t.restored = func() bool {
		now, err := term.GetState(int(inner.Fd()))
		return err == nil && *now == *before
	}
	go func() { _, _ = io.Copy(outer, t.emulator) }()
	go func() {
		for buffer := make([]byte, 64<<10); ; {
			n, err := outer.Read(buffer)
			if err != nil {
				return
			}
			t.mu.Lock()
			_, _ = t.emulator.Write(buffer[:n])
			t.mu.Unlock()
			select {
			case t.drawn <- struct{}{}:
			default:
			}
		}
	}()
	o.In, o.Out, o.Env = inner, inner, []string{"TERM=xterm-256color"}
	go func() {
		_, err := Run(ctx, o)
		t.ended <- err
	}()
	return t
}

func (t *terminal) await(tb testing.TB, what string, wanted func(*vt.Emulator) bool) {
	for giveUp := time.After(time.Minute); ; {
		t.mu.Lock()
		ok := wanted(t.emulator)
		t.mu.Unlock()
		if ok {
			return
		}
		select {
		case <-t.drawn:
		case <-giveUp:
			tb.Fatalf("the terminal never showed %s", what)
		}
	}
}

func (t *terminal) awaitText(tb testing.TB, text string) {
	t.await(tb, text, func(e *vt.Emulator) bool { return strings.Contains(e.String(), text) })
}

type panicking struct{ backend }

func (*panicking) Run(context.Context, []string, bool, func(scenario.Event)) (scenario.Report, error) {
	panic("on purpose, to test the terminal's restoration")
}

func TestTerminalIsRestored(t *testing.T) {
	for name, keys := range map[string]string{"quit": "q", "ctrl+c": "\x03", "panic": "t", "signal": ""} {
		t.Run(name, func(t *testing.T) {
			ctx, signal := context.WithCancel(t.Context())
			defer signal()
			screen := startTerminal(ctx, t, 160, 24, Options{Backend: &panicking{}, Events: func(func(api.Event) bool) { <-t.Context().Done() }})
			screen.awaitText(t, "scale-up")
			if screen.restored() {
				t.Fatal("the terminal is not raw")
			}
			_, _ = fmt.Fprint(screen, "2"+keys)
			if keys == "" {
				signal()
			}
			if err := <-screen.ended; (err != nil) != (name == "panic") || !screen.restored() {
				t.Errorf("Run returned %v; terminal restored: %v", err, screen.restored())
			}
			screen.await(t, "its main screen and cursor", func(e *vt.Emulator) bool { return !e.IsAltScreen() && !e.CursorHidden() })
		})
	}
}

// BenchmarkFlood times keys from the terminal's input to its screen, under a flood of log lines.
func BenchmarkFlood(b *testing.B) {
	const (
		perSecond, seconds = 10000, 60
		slowestKey         = 100 * time.Millisecond
		largestHeap        = 3 * logBytes
	)
	heap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	for b.Loop() {
		var sent atomic.Int64
		ctx, stop := context.WithCancel(b.Context())
		began := time.Now()
		screen := startTerminal(ctx, b, 200, 60, Options{Backend: &backend{}, Events: func(yield func(api.Event) bool) {
			yield(api.Event{Type: api.EventStatus, Status: new(healthy())})
			tick := time.NewTicker(5 * time.Millisecond)
			defer tick.Stop()
			for ; ctx.Err() == nil; <-tick.C {
				for due := int64(time.Since(began).Seconds() * perSecond); sent.Load() < due; {
					n := sent.Add(1)
					text := zapLine("INFO", "appliance", fmt.Sprint("ns-", n%50), fmt.Sprint("Reconciled number ", n))
					if n%(10*perSecond) == perSecond {
						text = strings.Repeat("long ", 1<<20/5)
					}
					if !yield(api.Event{Type: api.EventLog, Time: time.Now(), Text: text}) {
						return
					}
				}
			}
		}})
		screen.awaitText(b, "Reconciled number")

		keys := []struct{ key, shows string }{
			{"l", "info+"}, {"k", "f follow"}, {"/", "search:"}, {"%", "(no match)"}, {"\r", "n next"}, {"G", "following"},
			{"l", "warn+"}, {"l", "errors"}, {"l", "Reconciled number"}, {"2", "[2 Scenarios]"}, {"1", "[1 Logs]"}, {"/", "search:"}, {"\r", "? keys"},
		}
		var latencies []time.Duration
		var early uint64
		for time.Since(began) < seconds*time.Second {
			for _, k := range keys {
				<-time.After(200 * time.Millisecond)
				pressed := time.Now()
				_, _ = fmt.Fprint(screen, k.key)
				screen.awaitText(b, k.shows)
				latencies = append(latencies, time.Since(pressed))
			}
			if early == 0 && time.Since(began) > seconds*time.Second/4 {
				early = heap()
			}
		}
		rate, late := float64(sent.Load())/time.Since(began).Seconds(), heap()
		stop()
		<-screen.ended

		slices.Sort(latencies)
		worst := latencies[len(latencies)-1]
		b.ReportMetric(rate, "lines/s")
		b.ReportMetric(latencies[len(latencies)/2].Seconds()*1000, "median-key-ms")
		b.ReportMetric(worst.Seconds()*1000, "worst-key-ms")
		b.ReportMetric(float64(late)/(1<<20), "heap-MiB")
		if worst > slowestKey || rate < 0.98*perSecond || late > largestHeap || late > early*5/4 {
			b.Errorf("at %.0f lines a second, keys took %v at the median and up to %v, and the heap went from %d to %d MiB",
				rate, latencies[len(latencies)/2], worst, early>>20, late>>20)
		}
	}
}
