package relink

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/devloop-k8s/devloop/internal/relink/goobj"
)

// command is a Call, parsed as cmd/link/internal/ld's main.go and ld.go parse it.
type command struct {
	// goroot is Call.GOROOT. toolchain is the folder of the linker's toolchain, even with -trimpath.
	goroot, toolchain string
	// archives holds the path of each package's archive, by import path.
	archives map[string]string
	// strings holds the value of each string variable that the linker sets, by the name of its symbol.
	strings map[string]string
	// settings holds the flags that a patch must share with its base.
	settings map[string]string
}

// The supported flags. A setting with values allows only those. None of the others changes a static, stripped program.
var (
	booleanFlags = []string{"s", "w", "checklinkname", "compressdwarf"}
	settingFlags = map[string][]string{
		"s": {"true"}, "w": {"true"}, "buildmode": {"exe"}, "linkmode": {"internal", "auto"},
		"checklinkname": nil, "compressdwarf": nil, "extld": nil, "extldflags": nil, "installsuffix": nil,
	}
	otherFlags = []string{"o", "buildid", "importcfg", "X"}
)

func parseCall(call Call) (*command, error) {
	if len(call.Args) < 2 {
		return nil, refuse("the linker's call has no arguments")
	}
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(call.Dir, path)
	}
	// The linker is pkg/tool/GOOS_GOARCH/link in its toolchain.
	c := &command{goroot: call.GOROOT, toolchain: filepath.Join(resolve(call.Args[0]), "../../../.."),
		archives: map[string]string{}, strings: map[string]string{}, settings: map[string]string{}}
	if c.goroot != "" {
		c.strings["runtime.defaultGOROOT"] = c.goroot
	}
	last := len(call.Args) - 1
	for i := 1; i < last; i++ {
		name, value, hasValue := strings.Cut(strings.TrimLeft(call.Args[i], "-"), "=")
		_, isSetting := settingFlags[name]
		switch {
		case !strings.HasPrefix(call.Args[i], "-") || !isSetting && !slices.Contains(otherFlags, name):
			return nil, refuse("the linker flag -%s is not supported", name)
		case hasValue:
		case slices.Contains(booleanFlags, name):
			value = "true"
		default:
			i++
			value = call.Args[i]
		}
		var err error
		switch {
		case isSetting:
			c.settings[name] = value
		case name == "X":
			err = c.setString(value)
		case name == "importcfg":
			err = c.readImportcfg(resolve(value))
		}
		if err != nil {
			return nil, err
		}
	}
	c.archives["main"] = call.Args[last]
	for path, file := range c.archives {
		c.archives[path] = resolve(file)
	}
	return c, c.checkSettings()
}

func (c *command) checkSettings() error {
	for name, allowed := range settingFlags {
		if value, set := c.settings[name]; set && allowed != nil && !slices.Contains(allowed, value) {
			return refuse("the linker flag -%s=%s is not supported", name, value)
		}
	}
	if c.settings["s"] == "" {
		return refuse("the binary has debugging information, which a patch cannot update")
	}
	for setting := range strings.SplitSeq(c.strings["runtime.godebugDefault"], ",") {
		if strings.HasPrefix(setting, "fips140=") && setting != "fips140=off" {
			return refuse("FIPS 140 mode is not supported")
		}
	}
	return nil
}

func (c *command) setString(definition string) error {
	name, value, ok := strings.Cut(definition, "=")
	dot := strings.LastIndex(name, ".")
	if !ok || dot < 0 {
		return refuse("the linker flag -X is not of the form importpath.name=value")
	}
	c.strings[goobj.Prefix(name[:dot])+name[dot:]] = value
	return nil
}

func (c *command) readImportcfg(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return refuse("the linker's list of packages is unreadable: %v", err)
	}
	for line := range strings.Lines(string(text)) {
		verb, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		case verb == "" || strings.HasPrefix(verb, "#"):
		case verb == "packagefile":
			importPath, file, _ := strings.Cut(rest, "=")
			c.archives[importPath] = file
		case verb == "modinfo":
			c.strings["runtime.modinfo"], err = strconv.Unquote(rest)
			if err != nil {
				return refuse("the build information in %s is damaged", path)
			}
		default:
			return refuse("the directive %s in the linker's list of packages is not supported", verb)
		}
	}
	return nil
}
