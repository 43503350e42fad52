package debug

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/google/go-dap"
)

// firstID keeps the IDs that editors see apart from Delve's own, which data and instruction breakpoints keep.
const firstID = 1001

// dapBreakpoint is a breakpoint on a line or, if function is set, on a function.
type dapBreakpoint struct {
	// source is the path in the editor's spelling. It is empty for a function.
	source string
	at     place
	// line is as the editor sent it, while at follows edits.
	line     dap.SourceBreakpoint
	function *dap.FunctionBreakpoint
	// shown is what the editor knows, and delveID is the breakpoint's ID in the present process, or 0.
	shown   dap.Breakpoint
	delveID int
}

// dapBreakpoints are one editor's.
type dapBreakpoints struct {
	all    []*dapBreakpoint
	issued int
}

func (b *dapBreakpoints) editorID(delveID int) int {
	if i := slices.IndexFunc(b.all, func(bp *dapBreakpoint) bool { return bp.delveID == delveID }); i >= 0 {
		return b.all[i].shown.Id
	}
	return delveID
}

func (b *dapBreakpoints) in(source string) []*dapBreakpoint {
	return slices.DeleteFunc(slices.Clone(b.all), func(bp *dapBreakpoint) bool { return bp.source != source })
}

// replace sets the breakpoints of a source. One that the editor had before keeps its ID, also if an edit has moved it.
//
// An editor sends a moved breakpoint with its new line if it saw the edit. Otherwise it repeats the line that it sent
// before, even after it has been told of the move. replace takes the reading that explains more of the request.
func (b *dapBreakpoints) replace(source string, wanted []*dapBreakpoint) {
	older := b.in(source)
	asks := func(line int) bool {
		return slices.ContainsFunc(wanted, func(bp *dapBreakpoint) bool { return bp.line.Line == line })
	}
	// lead is by how many breakpoints the second reading is ahead.
	lead, repeated := 0, map[int]int{}
	for _, old := range older {
		if len(wanted) == 0 || old.function != nil {
			continue
		}
		now := old.at.lineIn(wanted[0].at.text)
		if now != 0 && old.at.line != old.line.Line && asks(old.line.Line) {
			repeated[old.line.Line] = now
			lead++
		}
		if old.at.line != old.line.Line && asks(now) {
			lead--
		}
		old.at.line = now
	}
	for _, bp := range wanted {
		if lead > 0 {
			bp.at.line = cmp.Or(repeated[bp.line.Line], bp.at.line)
		}
		i := slices.IndexFunc(older, func(old *dapBreakpoint) bool {
			return old.at.line == bp.at.line && (bp.function == nil || old.function.Name == bp.function.Name)
		})
		if i >= 0 {
			bp.shown.Id = older[i].shown.Id
			older = slices.Delete(older, i, i+1)
		} else {
			bp.shown.Id = firstID + b.issued
			b.issued++
		}
	}
	b.all = append(slices.DeleteFunc(b.all, func(bp *dapBreakpoint) bool { return bp.source == source }), wanted...)
}

// setBreakpoints answers a request for the breakpoints of one file, or for those of all functions.
func (d *dapEditor) setBreakpoints(m dapMessage) {
	var lines dap.SetBreakpointsArguments
	var functions dap.SetFunctionBreakpointsArguments
	var err error
	if m.Command == "setBreakpoints" {
		err = json.Unmarshal(m.Arguments, &lines)
	} else {
		err = json.Unmarshal(m.Arguments, &functions)
	}
	source := lines.Source.Path
	if err != nil || m.Command == "setBreakpoints" && source == "" {
		d.refuse(m, "the request has malformed arguments, or no path")
		return
	}
	var wanted []*dapBreakpoint
	at := d.e.placeOf(source, 0)
	for _, line := range lines.Breakpoints {
		at.line = line.Line
		wanted = append(wanted, &dapBreakpoint{source: source, at: at, line: line})
	}
	for _, function := range functions.Breakpoints {
		wanted = append(wanted, &dapBreakpoint{function: &function})
	}
	d.breakpoints.replace(source, wanted)
	d.install(source)
	shown := []dap.Breakpoint{}
	for _, bp := range wanted {
		shown = append(shown, bp.shown)
	}
	d.respond(m, encode(dap.SetBreakpointsResponseBody{Breakpoints: shown}))
}

// install gives Delve those breakpoints of a source that have a place in the running build, and records what became of each.
func (d *dapEditor) install(source string) {
	sources := d.e.session.followed().Sources
	var placed []*dapBreakpoint
	lines := dap.SetBreakpointsArguments{Source: dap.Source{Path: placeOf(source, 0).file}}
	functions := dap.SetFunctionBreakpointsArguments{Breakpoints: []dap.FunctionBreakpoint{}}
	linked := d.e.replies != nil && d.e.process.ctx.Err() == nil
	for _, bp := range d.breakpoints.in(source) {
		bp.delveID, bp.shown = 0, dap.Breakpoint{Id: bp.shown.Id, Line: bp.at.line, Message: "pending: the program is being started"}
		if !linked {
			continue
		} else if err := sources.locate(&bp.at); err != nil {
			bp.shown.Message = err.Error()
			continue
		}
		placed = append(placed, bp)
		if bp.function != nil {
			functions.Breakpoints = append(functions.Breakpoints, *bp.function)
		} else {
			moved := bp.line
			moved.Line = bp.at.line
			lines.Breakpoints = append(lines.Breakpoints, moved)
		}
	}
	var answer dap.SetBreakpointsResponseBody
	if linked && source == "" {
		_ = json.Unmarshal(d.ask("setFunctionBreakpoints", encode(functions)), &answer)
	} else if linked {
		_ = json.Unmarshal(d.ask("setBreakpoints", encode(lines)), &answer)
	}
	for i, got := range answer.Breakpoints[:min(len(placed), len(answer.Breakpoints))] {
		bp := placed[i]
		bp.delveID, got.Id = got.Id, bp.shown.Id
		if got.Line == 0 {
			got.Line = bp.at.line
		}
		bp.shown = got
	}
}

// restoreBreakpoints sets all breakpoints in a new process, and tells the editor of those that have changed.
func (d *dapEditor) restoreBreakpoints() {
	var sources []string
	before := map[*dapBreakpoint]dap.Breakpoint{}
	for _, bp := range d.breakpoints.all {
		before[bp], bp.delveID = bp.shown, 0
		if !slices.Contains(sources, bp.source) {
			sources = append(sources, bp.source)
		}
	}
	for _, source := range sources {
		d.install(source)
	}
	for _, bp := range d.breakpoints.all {
		if was, now := before[bp], bp.shown; was.Verified != now.Verified || was.Line != now.Line || was.Message != now.Message {
			d.event("breakpoint", encode(dap.BreakpointEventBody{Reason: "changed", Breakpoint: now}))
		}
	}
}
