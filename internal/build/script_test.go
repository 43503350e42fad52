package build

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/sets"
)

func TestParseScript(t *testing.T) {
	const text = `mkdir -p $WORK/b002/

#
# lib
#

echo '# import config' > $WORK/b002/importcfg # internal
cat >$WORK/b002/embedcfg << 'EOF' # internal
{
	"Files": {"EOF": "/op-lib/EOF"}
}EOF
cd /op
GOOS='linux' /go/compile -o $WORK/b002/_pkg_.a -trimpath "$WORK/b002=>" -buildid a/a -importcfg $WORK/b002/importcfg -embedcfg $WORK/b002/embedcfg -pack .-lib/a.go "/op-lib/b \"c\".go"
go tool buildid -w $WORK/b002/_pkg_.a # internal

#
# fast
#

/go/asm -gensymabis -o $WORK/b003/symabis ./a.s
echo '# import config' > $WORK/b003/importcfg # internal
/go/compile -o $WORK/b003/_pkg_.a -importcfg $WORK/b003/importcfg -pack ./a.go
cat >$WORK/b001/importcfg.link << 'EOF' # internal
packagefile op=/cache/a b
packagefile lib=$WORK/b002/_pkg_.a
modinfo "x"
EOF
GOROOT='' /go/link -o $WORK/b001/exe/a.out -importcfg $WORK/b001/importcfg.link -X "a.b=c d" -extld ./cc "/cache/a b"
mv $WORK/b001/exe/a.out out
`
	want := script{
		compiles: map[string]compilation{"lib": {
			call: call{
				env:      []string{"GOOS=linux"},
				args:     []string{"/go/compile", "-trimpath", "$WORK=>", "-pack", "/op-lib/a.go", `/op-lib/b "c".go`},
				archives: map[string]string{}, directives: "# import config\n",
			},
			embedcfg: "{\n\t\"Files\": {\"EOF\": \"/op-lib/EOF\"}\n}",
			files:    []string{"/op-lib/a.go", `/op-lib/b "c".go`, "/op-lib/EOF"},
		}},
		unknown: sets.New("fast"),
		link: call{
			env: []string{"GOROOT="}, args: []string{"/go/link", "-X", "a.b=c d", "-extld", "./cc"},
			archives: map[string]string{"op": "/cache/a b", "lib": "$WORK/b002/_pkg_.a"}, directives: "modinfo \"x\"\n",
		},
		main: "op",
	}
	if diff := cmp.Diff(want, parseScript(text, "/op"), cmp.AllowUnexported(script{}, compilation{}, call{})); diff != "" {
		t.Error(diff)
	}
}
