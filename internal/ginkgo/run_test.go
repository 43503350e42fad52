package ginkgo

import (
	"strings"
	"testing"

	"github.com/devloop-k8s/devloop/internal/testhook/agent"
)

func TestARaceInASuiteNodeIsReportedWithItsStacks(t *testing.T) {
	const stacks = "WARNING: DATA RACE\nWrite at 0x1\nPrevious read at 0x1\n"
	r := Suite{}.NewRun(nil, nil, false)
	r.record(agent.Report{Node: "BeforeSuite", State: "passed", Output: stacks})
	r.record(agent.Report{Node: "AfterSuite", State: "passed", Output: "stopped\n"})
	r.record(agent.Report{State: "passed"})
	if c := r.Conclude(1); !strings.Contains(c.Problem, "a data race during BeforeSuite") || c.Output != stacks {
		t.Errorf("the conclusion is %+v", c)
	}
	if c := r.Conclude(0); c.Problem != "" {
		t.Errorf("a suite that only prints another program's report has the problem %q", c.Problem)
	}
}
