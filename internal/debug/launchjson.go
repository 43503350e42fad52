package debug

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"
)

const (
	byteOrderMark   = "\uFEFF"
	emptyLaunchJSON = "{\n    \"version\": \"0.2.0\",\n    \"configurations\": []\n}\n"
)

var firstIndent = regexp.MustCompile(`(?m)^([ \t]+)"`)

// launchJSON is the text of VS Code's launch.json. Edits are spliced into the text, so every other
// byte stays as the user wrote it.
type launchJSON struct {
	text            string
	root            hujson.Value
	newline, indent string
}

// editLaunchJSON adds the configurations that are missing. In those that are there it sets only
// the address, so that what the user added to them stays.
func editLaunchJSON(old []byte, configs []attachConfig) ([]byte, error) {
	text, marked := strings.CutPrefix(string(old), byteOrderMark)
	f := launchJSON{newline: "\n", indent: "    "}
	if strings.Contains(text, "\r\n") {
		f.newline = "\r\n"
	}
	if strings.TrimSpace(text) == "" {
		text = emptyLaunchJSON
	} else if onlyComments(text) {
		text = strings.TrimRight(text, "\r\n") + strings.ReplaceAll("\n"+emptyLaunchJSON, "\n", f.newline)
	} else if match := firstIndent.FindStringSubmatch(text); match != nil {
		f.indent = match[1]
	}
	if err := f.load(text); err != nil {
		return nil, err
	}
	if err := f.want(&f.root, '{', "an object"); err != nil {
		return nil, err
	}
	if f.root.Find("/configurations") == nil {
		if err := f.add(&f.root, 1, `"configurations": []`); err != nil {
			return nil, err
		}
	}
	if err := f.want(f.root.Find("/configurations"), '[', "a list of configurations"); err != nil {
		return nil, err
	}
	for _, config := range configs {
		if err := f.put(config); err != nil {
			return nil, err
		}
	}
	if marked {
		return []byte(byteOrderMark + f.text), nil
	}
	return []byte(f.text), nil
}

// onlyComments reports whether a value that is put after the text is its first.
func onlyComments(text string) bool {
	value, err := hujson.Parse([]byte(text + "\nnull"))
	return err == nil && value.StartOffset > len(text)
}

func (f *launchJSON) load(text string) (err error) {
	f.text = text
	// hujson refuses a line comment that the end of the file ends.
	if f.root, err = hujson.Parse([]byte(text + "\n")); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "hujson: "))
	}
	return nil
}

func (f *launchJSON) want(v *hujson.Value, kind hujson.Kind, what string) error {
	if v.Value.Kind() == kind {
		return nil
	}
	return fmt.Errorf("line %d: expected %s", 1+strings.Count(f.text[:v.StartOffset], "\n"), what)
}

func (f *launchJSON) put(config attachConfig) error {
	host, port := strconv.Quote(config.address.Addr().String()), strconv.Itoa(int(config.address.Port()))
	list := f.root.Find("/configurations")
	i := slices.IndexFunc(items(list), func(entry hujson.Value) bool {
		name := entry.Find("/name")
		return name != nil && f.text[name.StartOffset:name.EndOffset] == strconv.Quote(config.name())
	})
	if i < 0 {
		return f.add(list, 2, "{",
			f.indent+`"name": `+strconv.Quote(config.name())+",",
			f.indent+`"type": "go",`,
			f.indent+`"debugAdapter": "dlv-dap",`,
			f.indent+`"request": "attach",`,
			f.indent+`"mode": "remote",`,
			f.indent+`"host": `+host+",",
			f.indent+`"port": `+port,
			"}")
	}
	if err := f.set(i, "host", host); err != nil {
		return err
	}
	return f.set(i, "port", port)
}

func (f *launchJSON) set(index int, key, value string) error {
	entry := f.root.Find("/configurations/" + strconv.Itoa(index))
	if old := entry.Find("/" + key); old != nil {
		return f.load(f.text[:old.StartOffset] + value + f.text[old.EndOffset:])
	}
	return f.add(entry, 3, strconv.Quote(key)+": "+value)
}

// add makes lines the last item of a list or object, after any comments at its end.
func (f *launchJSON) add(container *hujson.Value, depth int, lines ...string) error {
	lineStart := f.newline + strings.Repeat(f.indent, depth)
	item := lineStart + strings.Join(lines, lineStart)
	closing := container.EndOffset - 1
	before := strings.TrimRight(f.text[:closing], " \t\r\n")
	after := f.text[len(before):]
	if !strings.Contains(f.text[len(before):closing], "\n") {
		after = f.newline + strings.Repeat(f.indent, depth-1) + f.text[closing:]
	}
	if all := items(container); len(all) > 0 {
		// hujson marks a trailing comma with an AfterExtra that is not nil.
		if last := all[len(all)-1]; last.AfterExtra != nil {
			item += ","
		} else {
			before = before[:last.EndOffset] + "," + before[last.EndOffset:]
		}
	}
	return f.load(before + item + after)
}

// items returns the elements of a list, or the values of an object.
func items(container *hujson.Value) []hujson.Value {
	var values []hujson.Value
	switch v := container.Value.(type) {
	case *hujson.Array:
		values = v.Elements
	case *hujson.Object:
		for _, member := range v.Members {
			values = append(values, member.Value)
		}
	}
	return values
}
