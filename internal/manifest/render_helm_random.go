package manifest

import (
	"fmt"
	"reflect"
	"sync"
	"text/template"

	"github.com/Masterminds/sprig/v3"
)

// unsteady names the template functions that answer differently each time.
var unsteady = []string{
	"randAlphaNum", "randAlpha", "randAscii", "randNumeric", "randInt", "randBytes", "shuffle", "uuidv4", "now",
	"genPrivateKey", "genCA", "genCAWithKey", "genSelfSignedCert", "genSelfSignedCertWithKey", "genSignedCert", "genSignedCertWithKey",
	"bcrypt", "htpasswd", "encryptAES",
}

// steadyCall is the nth call of a function with the same arguments in a render of a release.
type steadyCall struct {
	release, call string
	nth           int
}

// steadyAnswers holds a []reflect.Value for each steadyCall of this process.
var steadyAnswers sync.Map

// steadyFunctions returns, for one render, functions that repeat their answers from the earlier
// renders of a release. Otherwise each edit would bring new passwords and certificates, and a new pod.
func steadyFunctions(release string) template.FuncMap {
	functions, originals, calls := template.FuncMap{}, sprig.TxtFuncMap(), map[string]int{}
	for _, name := range unsteady {
		original := reflect.ValueOf(originals[name])
		functions[name] = reflect.MakeFunc(original.Type(), func(args []reflect.Value) []reflect.Value {
			call := name
			for _, arg := range args {
				call += fmt.Sprintf(" %#v", arg)
			}
			calls[call]++
			key := steadyCall{release, call, calls[call]}
			stored, known := steadyAnswers.Load(key)
			if !known {
				stored, _ = steadyAnswers.LoadOrStore(key, original.Call(args))
			}
			answer, _ := stored.([]reflect.Value)
			return answer
		}).Interface()
	}
	return functions
}
