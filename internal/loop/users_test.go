package loop

import "testing"

func TestALoopEndsWithItsLastUser(t *testing.T) {
	want := func(t *testing.T, what string, got, want bool) {
		t.Helper()
		if got != want {
			t.Fatalf("%s: got %t", what, got)
		}
	}
	t.Run("another user keeps it after its starter", func(t *testing.T) {
		var u users
		starter, _ := u.join(true, false)
		want(t, "it is for saves with a test alone", u.forSaves(), false)
		other, _ := u.join(false, true)
		want(t, "it is for saves after an up", u.forSaves(), true)
		want(t, "the starter is last", u.leave(starter, true), false)
		want(t, "the starter's exit ends it", u.starterGone(), false)
		want(t, "the other is last", u.leave(other, false), true)
		_, ok := u.join(false, false)
		want(t, "a late user joins", ok, false)
		want(t, "a late user detaches it", u.detach(), false)
	})
	t.Run("it waits for its starter", func(t *testing.T) {
		var u users
		other, _ := u.join(false, false)
		want(t, "a user who came first is last", u.leave(other, false), false)
		want(t, "the starter's exit ends it", u.starterGone(), true)
	})
	t.Run("a user may join while the last one cleans up", func(t *testing.T) {
		var u users
		starter, _ := u.join(true, false)
		want(t, "the starter is last", u.leave(starter, true), true)
		_, ok := u.join(false, false)
		want(t, "another joins", ok, true)
		want(t, "the starter is still last", u.leave(starter, false), false)
	})
	t.Run("a detached loop stays", func(t *testing.T) {
		var u users
		starter, _ := u.join(true, false)
		want(t, "it is detached", u.detach(), true)
		want(t, "the starter is last", u.leave(starter, false), false)
		want(t, "the starter's exit ends it", u.starterGone(), false)
	})
}
