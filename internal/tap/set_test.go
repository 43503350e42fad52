package tap

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/devloop-k8s/devloop/internal/config"
	"github.com/devloop-k8s/devloop/internal/supervisor/wire"
)

func TestSettleWaitsForEveryOperator(t *testing.T) {
	const limit = time.Minute
	type operator struct {
		*fakeSupervisor
		tap *Tap
	}
	work := func(o operator, d time.Duration, then func()) {
		o.set(func() { o.workers = 1 })
		time.AfterFunc(d, func() {
			then()
			o.set(func() { o.workers = 0 })
		})
	}
	noMetrics := func(_, further operator) { further.set(func() { further.missing = ErrNoMetrics }) }
	for _, c := range []struct {
		name        string
		role        Role
		offByChoice bool
		begin       func(first, further operator)
		// It returns within a second of from, with an error that contains fails.
		from  time.Duration
		fails string
	}{
		{name: "the further one works", begin: func(_, further operator) { work(further, 5*time.Second, func() {}) }, from: 5 * time.Second},
		{name: "its write gives the first new work", from: 8 * time.Second, begin: func(first, further operator) {
			work(further, 5*time.Second, func() {
				further.tap.record(&wire.Exchange{Target: wire.Target{Resource: "things", Namespace: "ns"}, Method: http.MethodPost, Code: http.StatusCreated})
				work(first, 3*time.Second, func() {})
			})
		}},
		{name: "it has crashed", from: limit, fails: "hooks: the operator has not settled: the operator is not running",
			begin: func(_, further operator) {
				further.set(func() { further.add(wire.Event{Status: &wire.Status{State: wire.Exited}}) })
			}},
		{name: "a webhook server needs no metrics", role: Role{Webhooks: true}, begin: noMetrics},
		{name: "one with controllers does", role: Role{Webhooks: true, Controllers: true}, begin: noMetrics, fails: "hooks: devloop cannot tell"},
		{name: "so does one that makes requests of its own", begin: noMetrics, fails: "hooks: devloop cannot tell"},
		{name: "its tap is turned off", offByChoice: true, begin: func(_, further operator) { further.set(func() { further.state.Address = "" }) }},
	} {
		synctest.Test(t, func(t *testing.T) {
			set := NewSet(func(string) {})
			attach := func(name string, role Role, offByChoice bool) operator {
				f, source := newFakeSupervisor(t)
				source.Role, source.OffByChoice = func() Role { return role }, offByChoice
				if err := set.Of(name).Attach(t.Context(), source); err != nil {
					t.Fatal(err)
				}
				return operator{f, set.Of(name)}
			}
			c.begin(attach(config.FirstOperator, Role{}, false), attach("hooks", c.role, c.offByChoice))
			ctx, cancel := context.WithTimeout(t.Context(), limit)
			defer cancel()
			began := time.Now()
			err := set.Settle(ctx, Settling{Namespaces: []string{"ns"}})
			if took := time.Since(began); took < c.from || took > c.from+time.Second || (err == nil) != (c.fails == "") || !strings.Contains(fmt.Sprint(err), c.fails) {
				t.Errorf("%s: got %v after %s", c.name, err, took)
			}
		})
	}
}
