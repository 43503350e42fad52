package agent

import (
	"reflect"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"unsafe"
)

// T is a *testing.T. Package testhook imports this package too, and should not link package testing.
type T interface {
	Name() string
	Helper()
	Cleanup(func())
	Fail()
	Failed() bool
	Fatal(...interface{})
	Skip(...interface{})
	Skipped() bool
}

// RunSpecs calls Ginkgo's function of that name. It is set if the tests import Ginkgo.
var RunSpecs func(t T, description string, labels []string)

// SkipsMain is called first in TestMain, and reports whether that should only run the tests.
func SkipsMain() bool { return runner != nil && runner.setup.SkipMain }

// Test is called first in each test function, which defers a call of the result. Only one test at a time is
// reported, so a test function that another one calls is part of its caller.
func Test(t T) (returned func()) {
	nothing := func() {}
	if runner == nil || reflect.ValueOf(t).IsNil() || strings.Contains(t.Name(), "/") {
		return nothing
	}
	t.Helper()
	if setup := runner.setup; setup.Suite != "" {
		if t.Name() != setup.Suite {
			t.Skip("devloop runs this test in another process")
		} else if setup.SkipBody {
			RunSpecs(t, setup.Description, setup.Labels)
			t.Skip("devloop only lists the specs")
		}
		return nothing
	}
	runner.mu.Lock()
	nested := runner.test != ""
	runner.mu.Unlock()
	if nested {
		return nothing
	}
	// This clean-up is the first to be registered, so it runs last, and after any parallel subtests.
	t.Cleanup(func() {
		report := Report{Test: t.Name(), State: "passed"}
		if runner.tellFailure(true) {
			report.State = "failed"
		} else if t.Skipped() {
			report.State = "skipped"
		}
		runner.enter("", nil)
		runner.call(Message{Report: &report})
	})
	answer := runner.begin(t.Name(), func(thorough bool) *Failure { return lookAtTest(t, thorough) })
	if answer.Fail != "" {
		t.Fatal(answer.Fail)
	} else if answer.Skip != "" {
		t.Skip(answer.Skip)
	}
	return func() { runner.tellFailure(true) }
}

var (
	// testFrame is in the stack of each test's goroutine. It captures the address of the test's T, unless the
	// runtime marks that as uncertain.
	testFrame = regexp.MustCompile(`\ntesting\.tRunner\((?:(0x[0-9a-f]+),)?`)
	// waiting matches the stack of a test that waits for its subtests or for its turn, or is ending.
	waiting = regexp.MustCompile(`^goroutine .*\ntesting\.(tRunner|\(\*T\)\.(Run|Parallel)\(|.*waitParallel)`)
	// expected matches the callers of a panic that is no failure, or that Ginkgo has recorded already.
	expected = regexp.MustCompile(`AsyncAssertion\)\.match\(|gomega\.InterceptGomegaFailure\(|PanicMatcher\)\.Match\(|` +
		`assert\.didPanic\(|ginkgo/v2\.(Skip|Fail|AbortSuite)\(`)
)

// lookAtTest finds the subtests by their goroutines, because a T does not list them, and a library may start them.
func lookAtTest(t T, thorough bool) *Failure {
	failed := t.Failed()
	if !failed && !thorough {
		return nil
	}
	var failure Failure
	for _, stack := range stacks() {
		switch frame := testFrame.FindStringSubmatch(stack); {
		case frame == nil:
		case panics(stack):
			failure.Panicking = !failed
		case !waiting.MatchString(stack) && (!failed || !hasFailed(t, frame[1])):
			failure.Shared = true
		}
	}
	if !failed && !failure.Panicking {
		return nil
	}
	return &failure
}

// hasFailed reads the field `failed` of the T at an address; any T gives its offset. That test may just have
// ended, so the address must not become a pointer that the garbage collector follows.
//
//go:norace
//go:nocheckptr
func hasFailed(t T, address string) bool {
	sample := reflect.ValueOf(t)
	flag := sample.Elem().FieldByName("failed")
	number, err := strconv.ParseUint(address, 0, 64)
	if err != nil || flag.Kind() != reflect.Bool {
		return false
	}
	at := uintptr(number) + flag.UnsafeAddr() - sample.Pointer()
	return **(**bool)(unsafe.Pointer(&at))
}

// stacks returns the stack trace of each goroutine.
func stacks() []string {
	for size := 128 << 10; ; size *= 8 {
		buffer := make([]byte, size)
		if n := runtime.Stack(buffer, true); n < size {
			return strings.Split(string(buffer[:n]), "\n\n")
		}
	}
}

// panics reports whether a goroutine is running deferred calls for a panic that no known library will recover from.
func panics(stack string) bool {
	// Only the callers up to an earlier panic count: a library that panics again has not recovered.
	parts := strings.SplitN(stack, "\npanic(", 3)
	return len(parts) > 1 && !expected.MatchString(parts[1])
}
