package debug

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const operatorEntry = `		{
			"name": "devloop: attach to operator",
			"type": "go",
			"debugAdapter": "dlv-dap",
			"request": "attach",
			"mode": "remote",
			"host": "127.0.0.1",
			"port": 2345
		}`

func withLaunchJSON(t *testing.T, text string) (root, file string) {
	t.Helper()
	root = t.TempDir()
	file = filepath.Join(root, ".vscode", "launch.json")
	check(t, os.MkdirAll(filepath.Dir(file), 0o755))
	check(t, os.WriteFile(file, []byte(text), 0o644))
	return root, file
}

func TestWriteIDEKeepsWhatTheUserWrote(t *testing.T) {
	windows := func(text string) string { return byteOrderMark + strings.ReplaceAll(text, "\n", "\r\n") }
	const commented = "{\n\t// mine\n\t\"configurations\": [\n\t\t{\"name\": \"a\"} // last\n\t]\n} // end"
	const commentedAfter = "{\n\t// mine\n\t\"configurations\": [\n\t\t{\"name\": \"a\"}, // last\n" + operatorEntry + "\n\t]\n} // end"
	for name, test := range map[string]struct{ before, after string }{
		"comments":     {commented, commentedAfter},
		"BOM and CRLF": {windows(commented), windows(commentedAfter)},
		"only comments": {
			"/* off: {} */\n// for now",
			"/* off: {} */\n// for now\n{\n    \"version\": \"0.2.0\",\n    \"configurations\": [\n" + strings.ReplaceAll(operatorEntry, "\t", "    ") + "\n    ]\n}\n",
		},
		"trailing commas": {
			"{\n\t\"configurations\": [\n\t\t{},\n\t],\n}\n",
			"{\n\t\"configurations\": [\n\t\t{},\n" + operatorEntry + ",\n\t],\n}\n",
		},
		"no list": {
			"{\n\t\"version\": \"0.2.0\"\n}\n",
			"{\n\t\"version\": \"0.2.0\",\n\t\"configurations\": [\n" + operatorEntry + "\n\t]\n}\n",
		},
		"an entry of devloop's that the user added to": {
			`{"configurations": [{"port": 1}, {"name": "devloop: attach to operator", "host": "old", "port": /* why */ 1, "showLog": true}]}`,
			`{"configurations": [{"port": 1}, {"name": "devloop: attach to operator", "host": "127.0.0.1", "port": /* why */ 2345, "showLog": true}]}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			root, file := withLaunchJSON(t, test.before)
			for _, files := range []int{2, 0} {
				written, err := WriteIDE(root, root, Target{"operator", "127.0.0.1:2345"})
				check(t, err)
				if diff := cmp.Diff(test.after, read(t, file)); diff != "" || len(written) != files {
					t.Errorf("wrote %v, want %d files: %s", written, files, diff)
				}
			}
		})
	}
}

func TestWriteIDEInANewProject(t *testing.T) {
	root := t.TempDir()
	written, err := WriteIDE(root, root, Target{"operator", "127.0.0.1:2345"}, Target{"scenario", "127.0.0.1:2346"})
	check(t, err)
	if len(written) != 3 {
		t.Fatalf("wrote %v", written)
	}
	for i, port := range []string{"2345", "2346"} {
		var run struct {
			Configuration struct {
				Port string `xml:"port,attr"`
			} `xml:"configuration"`
		}
		check(t, xml.Unmarshal([]byte(read(t, written[1+i])), &run))
		if run.Configuration.Port != port || !strings.Contains(read(t, written[0]), `"port": `+port) {
			t.Errorf("an editor lacks the port %s", port)
		}
	}
}

func TestWriteIDELeavesABrokenFileAlone(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\n  oops\n}": "line 3", "{\n\"configurations\": {}}": "line 2", "[]": "line 1", "\n/* open": "line 2", "// a\n{": "line 3",
	} {
		root, file := withLaunchJSON(t, text)
		written, err := WriteIDE(root, root, Target{"operator", "127.0.0.1:2345"})
		if err == nil || !strings.Contains(err.Error(), want) || read(t, file) != text || len(written) != 1 {
			t.Errorf("%q: wrote %v with the error %v, want %q", text, written, err, want)
		}
	}
}
