package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
)

// ErrEnding means that the loop takes no more users, because it is stopping.
var ErrEnding = errors.New("the loop is stopping; start another with `devloop up`")

// Joiner describes a command that wants to use a loop.
type Joiner struct {
	// Child is the process ID of a loop that the command has started, if any.
	Child int
	// Watches is set for `up`, which wants saves reloaded, and not for `test`.
	Watches bool
}

// Membership is the loop's answer to a join, a leave or a detach.
type Membership struct {
	ID     int    `json:"id,omitempty"`
	Ending bool   `json:"ending,omitempty"`
	Status Status `json:"status,omitzero"`
}

// User is a command's claim that keeps a loop running. The claim is tied to a connection, so it
// ends with the command's process however that ends.
type User struct {
	// Status is the loop's status at the time of joining.
	Status Status

	client     *Client
	id         int
	disconnect context.CancelFunc
}

// Join keeps the loop running until the User leaves or is closed. ctx bounds only the joining.
func (c *Client) Join(ctx context.Context, j Joiner) (*User, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, answerTimeout, errNoAnswer)
	defer cancel()
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	stillJoining := context.AfterFunc(ctx, disconnect)
	var answer Membership
	body, err := c.open(connected, http.MethodPost, fmt.Sprint(PathJoin, "?child=", j.Child, "&watches=", j.Watches), nil)
	if err == nil {
		context.AfterFunc(connected, func() { _ = body.Close() })
		err = json.NewDecoder(body).Decode(&answer)
	}
	if !stillJoining() {
		err = context.Cause(ctx)
	} else if answer.Ending || errors.Is(err, errCutOff) {
		err = ErrEnding
	}
	if err != nil {
		disconnect()
		return nil, err
	}
	return &User{Status: answer.Status, client: c, id: answer.ID, disconnect: disconnect}, nil
}

// Leave gives up the claim, and reports whether the loop stops for that reason.
func (u *User) Leave(ctx context.Context) (last bool, err error) { return u.leave(ctx, false) }

// LeaveUnlessLast is Leave, but keeps the claim if the loop would stop without it.
func (u *User) LeaveUnlessLast(ctx context.Context) (last bool, err error) { return u.leave(ctx, true) }

func (u *User) leave(ctx context.Context, unlessLast bool) (last bool, err error) {
	answer, err := u.post(ctx, fmt.Sprint(PathLeave, "?id=", u.id, "&unlessLast=", unlessLast))
	return answer.Ending, err
}

// Detach makes the loop run until `devloop down`.
func (u *User) Detach(ctx context.Context) error {
	answer, err := u.post(ctx, PathDetach+"?")
	if answer.Ending {
		return ErrEnding
	}
	return err
}

// post names the loop's process, since the loop that was joined may have been replaced by another.
func (u *User) post(ctx context.Context, path string) (Membership, error) {
	return ask[Membership](ctx, u.client, http.MethodPost, fmt.Sprint(path, "&pid=", u.Status.PID))
}

// Close gives up the claim without waiting for an answer.
func (u *User) Close() { u.disconnect() }
