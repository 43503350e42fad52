package relink

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// release holds all that differs between the supported Go releases. Paths are below $GOROOT/src.
type release struct {
	// experiments are those that are on by default, as the objects' header lists them (internal/buildcfg/exp.go).
	experiments string
	// moduleSize is the size of moduledata (runtime/symtab.go). A new field may be one that a patch must set.
	moduleSize int
	// typeSection is the ELF section that holds type descriptors (cmd/link/internal/ld/data.go).
	typeSection string
	// linkTables is set if moduledata has the tables typelinks and itablinks. Without them, the runtime walks the
	// type descriptors and the itabs themselves (runtime/type.go and iface.go).
	linkTables bool
	// funcdataEnd is the field of moduledata that ends the module's funcdata (gcdata in runtime/stack.go).
	funcdataEnd string
	// dupOKYields is set if a definition that allows duplicates always loses to one that does not (addSym in
	// cmd/link/internal/loader/loader.go).
	dupOKYields bool
}

var releases = map[string]release{
	"go1.25": {
		experiments: "regabiwrappers,regabiargs,aliastypeparams,swissmap,synchashtriemap,dwarf5",
		moduleSize:  584, typeSection: ".rodata", linkTables: true, funcdataEnd: "end",
	},
	"go1.26": {
		experiments: "regabiwrappers,regabiargs,dwarf5,greenteagc,randomizedheapbase64",
		moduleSize:  592, typeSection: ".rodata", linkTables: true, funcdataEnd: "epclntab",
	},
	"go1.27": {
		experiments: "regabiwrappers,regabiargs,dwarf5,jsonv2,greenteagc,randomizedheapbase64,sizespecializedmalloc",
		moduleSize:  568, typeSection: ".go.type", funcdataEnd: "epclntab", dupOKYields: true,
	},
}

// platform holds what differs between the supported platforms (obj.go and l.go in cmd/link/internal/GOARCH).
type platform struct {
	machine elf.Machine
	entry   string
	// page is the largest page size of the platform's kernels.
	page      int64
	funcAlign uint32
	// callOpcode is the number of bytes of a call instruction that come before its relocation.
	callOpcode int
}

var platforms = map[string]platform{
	"linux/amd64": {machine: elf.EM_X86_64, entry: "_rt0_amd64_linux", page: 4 << 10, funcAlign: 32, callOpcode: 1},
	"linux/arm64": {machine: elf.EM_AARCH64, entry: "_rt0_arm64_linux", page: 64 << 10, funcAlign: 16},
}

// target is the release and the platform of one program.
type target struct {
	release
	platform
	// header is the first line of each of its objects.
	header, version string
	// builtins are the symbols that objects refer to by goobj.RefBuiltin.
	builtins []key
}

var (
	// headerPattern matches the result of HeaderString in cmd/internal/objabi/util.go.
	headerPattern  = regexp.MustCompile(`^go object (\w+) (\w+) (.+?)(?: GO\w+=\S+)? X:(\S*)$`)
	versionPattern = regexp.MustCompile(`^(go1\.\d+)\.\d+$`)
	builtinPattern = regexp.MustCompile(`\{"(.*)", ([01])\}`)
)

func newTarget(header, toolchain string) (*target, error) {
	parts := headerPattern.FindStringSubmatch(header)
	if parts == nil {
		return nil, refuse("the object header %q is not known", header)
	}
	system, version, experiments := parts[1]+"/"+parts[2], parts[3], parts[4]
	t := &target{header: header, version: version, platform: platforms[system]}
	if series := versionPattern.FindStringSubmatch(version); series != nil {
		t.release = releases[series[1]]
	}
	switch {
	case t.entry == "":
		return nil, refuse("the platform %s is not supported", system)
	case t.experiments == "":
		return nil, refuse("the Go release %s is not supported", version)
	case t.experiments != experiments:
		return nil, refuse("GOEXPERIMENT is not supported (the build has %s)", experiments)
	}
	// No object has this list, and a minor release may change it.
	list, err := os.ReadFile(filepath.Join(toolchain, "src/cmd/internal/goobj/builtinlist.go"))
	if err != nil {
		return nil, refuse("the toolchain's source is unreadable: %v", err)
	}
	for _, builtin := range builtinPattern.FindAllStringSubmatch(string(list), -1) {
		t.builtins = append(t.builtins, nameKey(builtin[1], uint16(builtin[2][0]-'0')))
	}
	return t, nil
}

// sourcePath returns the path of an object's source file as tracebacks show it (expandFile in
// cmd/link/internal/ld/dwarf.go).
func (c *command) sourcePath(file string) string {
	file = strings.TrimPrefix(file, "gofile..")
	if rest, ok := strings.CutPrefix(file, "$GOROOT/"); ok && c.goroot != "" {
		return filepath.Join(c.goroot, rest)
	}
	return file
}
