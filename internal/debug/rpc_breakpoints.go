package debug

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/go-delve/delve/pkg/locspec"
	"github.com/go-delve/delve/service/api"
	"github.com/go-delve/delve/service/rpc2"
)

// rpcBreakpoint is a breakpoint on a line or, if function is set, on a function. Its addresses hold in one build only.
type rpcBreakpoint struct {
	at place
	// function is a location as dlv's break takes it.
	function string
	// settings has the ID, the conditions and what to load.
	settings api.Breakpoint
}

// rpcBreakpoints is safe for concurrent use. The zero value is empty.
type rpcBreakpoints struct {
	mu   sync.Mutex
	byID map[int]*rpcBreakpoint
}

func (b *rpcBreakpoints) clear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.byID)
}

// nowhere returns the request for a breakpoint that has an ID and settings but no place, which Delve lists as suspended.
func nowhere(settings api.Breakpoint) rpc2.CreateBreakpointIn {
	settings.File, settings.Line, settings.FunctionName = "", 0, ""
	settings.Addr, settings.Addrs, settings.AddrPid = 0, nil, nil
	return rpc2.CreateBreakpointIn{Breakpoint: settings, Suspended: true}
}

// restore sets the breakpoints in a new process, with their IDs. It goes by ascending ID, since Delve counts on from the last.
func (b *rpcBreakpoints) restore(p *process, sources Sources, notice func(string)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(b.byID)) {
		bp := b.byID[id]
		in, err := nowhere(bp.settings), sources.locate(&bp.at)
		if err == nil && bp.function != "" {
			in.LocExpr = bp.function
		} else if err == nil {
			in.Breakpoint.File, in.Breakpoint.Line = bp.at.file, bp.at.line
		}
		out, createErr := call[rpc2.CreateBreakpointOut](p.ctx, p.delve, "CreateBreakpoint", in)
		if bp.settings.Disabled {
			_, _ = call[rpc2.AmendBreakpointOut](p.ctx, p.delve, "AmendBreakpoint", rpc2.AmendBreakpointIn{Breakpoint: bp.settings})
		} else if len(out.Breakpoint.Addrs) == 0 && p.ctx.Err() == nil {
			notice(fmt.Sprintf("breakpoint %d at %s is not set: %v", id, bp, cmp.Or(err, createErr, errNoCode)))
		}
	}
}

var errNoCode = errors.New("the new build has no statement there")

func (bp *rpcBreakpoint) String() string {
	return cmp.Or(bp.function, fmt.Sprintf("%s:%d", bp.at.file, bp.at.line))
}

// record notes what a successful request has done to the breakpoints. It returns the result for the editor, in which a
// breakpoint that is not set still has its place.
func (b *rpcBreakpoints) record(q rpcRequest, result json.RawMessage) json.RawMessage {
	b.mu.Lock()
	defer b.mu.Unlock()
	var in, out struct {
		Breakpoint  *api.Breakpoint   `json:",omitempty"`
		Breakpoints []*api.Breakpoint `json:",omitzero"`
	}
	_ = json.Unmarshal(q.Params[0], &in)
	_ = json.Unmarshal(result, &out)
	changed := cmp.Or(out.Breakpoint, in.Breakpoint)
	if bp := q.breakpoint; bp != nil && changed != nil {
		if bp.at.file == "" && bp.function == "" {
			bp.at = placeOf(changed.File, changed.Line)
		}
		if b.byID == nil {
			b.byID = map[int]*rpcBreakpoint{}
		}
		b.byID[changed.ID] = bp
	}
	for _, shown := range append(out.Breakpoints, out.Breakpoint) {
		if shown == nil || len(shown.Addrs) > 0 || b.byID[shown.ID] == nil {
			continue
		}
		bp := b.byID[shown.ID]
		shown.File, shown.Line, shown.ExprString = bp.at.file, bp.at.line, bp.String()
		result = encode(out)
	}
	if changed != nil && q.method() == "ClearBreakpoint" {
		delete(b.byID, changed.ID)
	} else if changed != nil && b.byID[changed.ID] != nil {
		b.byID[changed.ID].settings = *changed
	}
	return result
}

// parseLocation returns the place or the function that a location of dlv's break names. Other kinds give neither.
func (r *rpcEditor) parseLocation(location string) (at place, function string) {
	spec, _ := locspec.Parse(location)
	normal, ok := spec.(*locspec.NormalLocationSpec)
	if !ok {
		return place{}, ""
	} else if !strings.HasSuffix(normal.Base, ".go") {
		return place{}, location
	} else if file := r.e.session.followed().Sources.named(normal.Base); file != "" && normal.LineOffset > 0 {
		return r.e.placeOf(file, normal.LineOffset), ""
	}
	return place{}, ""
}

// findInNewerFile answers a FindLocation that Delve would look up in older lines. It returns nil for any other request,
// and resolves the links in its path.
func (r *rpcEditor) findInNewerFile(q *rpcRequest) json.RawMessage {
	var in rpc2.FindLocationIn
	if q.method() != "FindLocation" || json.Unmarshal(q.Params[0], &in) != nil {
		return nil
	}
	at, _ := r.parseLocation(in.Loc)
	if r.e.session.followed().Sources.differ(at) {
		return encode(rpc2.FindLocationOut{Locations: []api.Location{{File: at.file, Line: at.line}}})
	} else if at.text != "" && filepath.IsAbs(in.Loc) {
		in.Loc = fmt.Sprintf("%s:%d", at.file, at.line)
		q.Params[0] = encode(in)
	}
	return nil
}

// placeBreakpoint notes in a CreateBreakpoint where its breakpoint is, and returns the request for Delve.
func (r *rpcEditor) placeBreakpoint(q *rpcRequest) rpcRequest {
	var in rpc2.CreateBreakpointIn
	if q.method() != "CreateBreakpoint" || json.Unmarshal(q.Params[0], &in) != nil || in.Breakpoint.TraceReturn {
		return *q
	}
	bp, wanted := &rpcBreakpoint{}, &in.Breakpoint
	switch {
	case wanted.File != "":
		bp.at = r.e.placeOf(wanted.File, wanted.Line)
	case wanted.FunctionName != "" && wanted.Line > 0:
		bp.function = fmt.Sprintf("%s:%d", wanted.FunctionName, wanted.Line)
	case wanted.FunctionName != "":
		bp.function = wanted.FunctionName
	default:
		bp.at, bp.function = r.parseLocation(in.LocExpr)
	}
	sources := r.e.session.followed().Sources
	if sources.differ(bp.at) {
		in = nowhere(*wanted)
	} else if bp.at.text != "" {
		// A file that the build lacks may be a new one.
		in.Suspended = in.Suspended || sources != nil && sources[bp.at.file] == ""
		wanted.File, wanted.Line, in.LocExpr = bp.at.file, bp.at.line, ""
	}
	q.breakpoint = bp
	forDelve := *q
	forDelve.Params[0] = encode(in)
	return forDelve
}
