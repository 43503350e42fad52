package yamltest

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	// shellNoise matches what does not name a program: a continued line's end, an assignment, or a quote.
	shellNoise = regexp.MustCompile(`\\\n|[\w.-]+=("[^"]*"|'[^']*'|\$\([^)]*\)|[^\s;&|])*|["']`)
	// wrapper matches a flag, or a word that may come before the program.
	wrapper      = regexp.MustCompile(`^(-.*|\d+[smh]?|\{|then|else|do|(.*/)?(env|exec|nohup|timeout|sh|bash))$`)
	operatorName = regexp.MustCompile(`^(manager|kopf|dlv|(run|start)([-_](manager|local|dev|debug|with).*)?)(\.sh)?$|operator|controller`)
	mockName     = regexp.MustCompile(`mock|fake|stub`)
	// helperPackage matches a Go package of the project's tests, or one of another module.
	helperPackage = regexp.MustCompile(`(^|/)(tests?|e2e|hack)/|@`)
	detachedLine  = regexp.MustCompile(`(?m)^.*[^&]&\s*$`)
)

// startsOperator guesses from the names of programs, make targets and Go packages whether a command or script leaves
// an operator running. Of a script in the foreground, only the lines that end in & can do that.
func startsOperator(script string, background bool) bool {
	script = shellNoise.ReplaceAllString(strings.ToLower(script), "")
	if !background {
		script = strings.Join(detachedLine.FindAllString(script, -1), "\n")
	}
	commands := strings.FieldsFunc(script, func(char rune) bool { return strings.ContainsRune(";&|()\n", char) })
	return slices.ContainsFunc(commands, func(command string) bool {
		switch words := slices.DeleteFunc(strings.Fields(command), wrapper.MatchString); {
		case len(words) > 1 && path.Base(words[0]) == "make":
			return slices.ContainsFunc(words[1:], namesOperator)
		case len(words) > 2 && path.Base(words[0]) == "go" && words[1] == "run":
			return namesOperator(words[2]) || !helperPackage.MatchString(words[2]) && !mockName.MatchString(words[2])
		default:
			return len(words) > 0 && namesOperator(words[0])
		}
	})
}

func namesOperator(word string) bool {
	return operatorName.MatchString(path.Base(word)) && !mockName.MatchString(path.Base(word))
}
