// This is the base for the standard library's tests. It has the tested packages, as they are without their tests.
package main

import (
	"encoding/json"
	"net/http"
	"os"
	"reflect"
	"text/template"
)

func main() {
	text, _ := json.Marshal(http.Header{})
	template.Must(template.New("").Parse("{{.}}")).Execute(os.Stdout, reflect.ValueOf(text).Len())
	http.NewServeMux().HandleFunc("/", http.NotFound)
}
