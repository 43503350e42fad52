package loop

import "context"

// task is work in a goroutine of its own. err may be read once done is closed.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func startTask(ctx context.Context, work func(context.Context) error) *task {
	ctx, cancel := context.WithCancel(ctx)
	t := &task{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(t.done)
		defer cancel()
		t.err = work(ctx)
	}()
	return t
}

// abandon cancels the task, if there is one, and waits for it to end.
func (t *task) abandon() {
	if t != nil {
		t.cancel()
		<-t.done
	}
}
