package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/devloop-k8s/devloop/internal/api"
	"github.com/devloop-k8s/devloop/internal/colour"
)

// redactTimeout limits one request to the loop's redactor.
const redactTimeout = time.Minute

// withheld replaces a text that could not be redacted.
const withheld = "[left out, since Secrets could not be redacted; see the terminal's output]"

// errUnread means that the loop could not read some Secrets, and has removed only the values that it knows.
var errUnread = errors.New("the Secrets could not be read")

// Redactor asks the loop to remove the values of Secrets. Everything that a test or the operator has
// written must pass through it before it is escaped and written to a file or as JSON.
type Redactor func(api.Redaction) (api.Redacted, error)

// Redactor returns the redactor for a run with the given start time, which asks each server that the scenarios need. It
// still works after ctx is cancelled, because an interrupted run writes reports too.
func (o Options) Redactor(ctx context.Context, began time.Time) Redactor {
	return func(request api.Redaction) (api.Redacted, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), redactTimeout)
		defer cancel()
		var sockets []string
		if o.NeedsLoop() {
			sockets = append(sockets, api.SocketPath(o.root()))
		}
		if o.needsEnvtest() {
			socket, err := o.Envtest()
			if err != nil {
				return api.Redacted{}, err
			}
			sockets = append(sockets, socket)
		}
		all := api.Redacted{Texts: request.Texts, Names: request.Names}
		for _, socket := range sockets {
			request := api.Redaction{Since: began, Texts: all.Texts, Names: all.Names}
			answer, err := api.Call[api.Redacted](ctx, api.NewSocketClient(socket), api.PathRedactReport, request)
			if err != nil {
				return api.Redacted{}, err
			}
			all = api.Redacted{Texts: answer.Texts, Names: answer.Names, Unread: cmp.Or(all.Unread, answer.Unread)}
		}
		return all, nil
	}
}

// Apply redacts texts in place. If that fails, it replaces them with a note and returns the cause.
func (r Redactor) Apply(texts ...*string) error {
	err := r.replace(texts, nil)
	if err != nil {
		withhold(texts)
	}
	return err
}

// replace redacts texts and names in place, and drops their colours. In names, the loop leaves plain words and
// short values alone. After any error except errUnread, nothing has been changed.
func (r Redactor) replace(texts, names []*string) error {
	texts = slices.DeleteFunc(slices.Clone(texts), func(text *string) bool { return *text == "" })
	if len(texts)+len(names) == 0 {
		return nil
	}
	answer, err := r(api.Redaction{Texts: valuesOf(texts), Names: valuesOf(names)})
	if err != nil {
		return err
	} else if len(answer.Texts) != len(texts) || len(answer.Names) != len(names) {
		return fmt.Errorf("the loop redacted %d of %d texts", len(answer.Texts)+len(answer.Names), len(texts)+len(names))
	}
	for i, text := range texts {
		*text = withoutCutLine(answer.Texts[i])
	}
	for i, name := range names {
		*name = answer.Names[i]
	}
	if answer.Unread != "" {
		return fmt.Errorf("%w: %s", errUnread, answer.Unread)
	}
	return nil
}

func valuesOf(pointers []*string) (values []string) {
	for _, p := range pointers {
		values = append(values, colour.Drop(*p))
	}
	return values
}

func withhold(texts []*string) {
	for _, text := range texts {
		if *text != "" && !slices.Contains(fixedSentences, *text) {
			*text = withheld
		}
	}
}

// fixedSentences are the reasons and problems that contain no text from a test or the operator, and so need no redacting.
var fixedSentences = []string{errInterrupted.Error(), errLoopEnded.Error(), allSkipped, notStarted}

// Report returns a redacted copy of a report. If redacting fails, the copy keeps the statuses but not
// the texts, and a note says why.
func (r Redactor) Report(report Report) Report {
	report.Problems, report.Notes = slices.Clone(report.Problems), slices.Clone(report.Notes)
	var texts []*string
	for _, list := range [][]string{report.Problems, report.Notes} {
		for i := range list {
			texts = append(texts, &list[i])
		}
	}
	report.Results = r.names(report.Results)
	for i := range report.Results {
		result := &report.Results[i]
		texts = appendTexts(texts, &result.Reason, &result.Output, result.ReconcileError)
		for j := range result.Subtests {
			sub := &result.Subtests[j]
			texts = appendTexts(texts, &sub.Reason, &sub.Output, sub.ReconcileError)
		}
	}
	// Keep the texts of a run that never started, even if the Secrets are unread: it has no test output,
	// and its problem may be the very reason that the cluster cannot be read.
	if err := r.replace(texts, nil); err != nil && (report.started || !errors.Is(err, errUnread)) {
		withhold(texts)
		report.Notes = append(slices.Compact(report.Notes), "output is left out of this report, since Secrets could not be redacted: "+err.Error())
	}
	return report
}

// names returns a copy of results in which the names that tests gave to subtests, timings and objects are
// redacted. If the redactor does not answer, the copy has no subtests, no timings and no reconcile errors.
func (r Redactor) names(results []Result) []Result {
	results = slices.Clone(results)
	var names []*string
	addNames := func(result *Result) {
		if result.ReconcileError != nil {
			result.ReconcileError = new(*result.ReconcileError)
			names = append(names, &result.ReconcileError.Object)
		}
		result.Timings = slices.Clone(result.Timings)
		for i := range result.Timings {
			names = append(names, &result.Timings[i].Name)
		}
	}
	for i := range results {
		result := &results[i]
		addNames(result)
		result.Subtests = slices.Clone(result.Subtests)
		for j := range result.Subtests {
			sub := &result.Subtests[j]
			addNames(sub)
			sub.Test = strings.TrimPrefix(sub.Test, result.Test+"/")
			names = append(names, &sub.Test)
		}
	}
	err := r.replace(nil, names)
	for i := range results {
		result := &results[i]
		if err != nil && !errors.Is(err, errUnread) {
			result.Subtests, result.Timings, result.ReconcileError = nil, nil, nil
		}
		for j := range result.Subtests {
			sub := &result.Subtests[j]
			sub.Name, sub.Test = result.Name+"/"+sub.Test, result.Test+"/"+sub.Test
		}
	}
	return results
}

func appendTexts(texts []*string, reason, output *string, repeated *api.ReconcileError) []*string {
	if repeated != nil {
		texts = append(texts, &repeated.Message)
	}
	return append(texts, reason, output)
}
