package loop

import "context"

// attempt is work in the background. err may be read once done is closed.
type attempt struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func try(ctx context.Context, work func(context.Context) error) *attempt {
	ctx, cancel := context.WithCancel(ctx)
	a := &attempt{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(a.done)
		defer cancel()
		a.err = work(ctx)
	}()
	return a
}

// abandon cancels the attempt, if there is one, and waits for it.
func (a *attempt) abandon() {
	if a != nil {
		a.cancel()
		<-a.done
	}
}
