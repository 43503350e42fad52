package twin

import "testing"

func init() { panic("finding runs no test code") }

func TestMain(m *testing.M) { m.Run() }

// TestPass has a namesake.
//
//devloop:labels slow, backup
func TestPass(*testing.T) {}

func Testify(*testing.T) {}

type suite struct{}

func (suite) TestMethod(*testing.T) {}
