package relink

import (
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"text/template"
)

// generated is a package of the program that testdata/edits describes.
type generated struct {
	Name, Package string
	Imports       []string
	random        *rand.Rand
	choices       map[string]choice
}

type choice struct{ value, limit int }

// Pick returns the present value of a choice, which is less than limit.
func (g *generated) Pick(name string, limit int) int {
	if _, ok := g.choices[name]; !ok {
		g.choices[name] = choice{g.random.IntN(limit), limit}
	}
	return g.choices[name].value
}

// edit changes one choice, and returns its name.
func (g *generated) edit() string {
	name := slices.Sorted(maps.Keys(g.choices))[g.random.IntN(len(g.choices))]
	c := g.choices[name]
	g.choices[name] = choice{(c.value + 1 + g.random.IntN(c.limit-1)) % c.limit, c.limit}
	return g.Name + ": " + name
}

func TestSequencesOfEdits(t *testing.T) {
	eachToolchain(t, *full, func(t *testing.T, c toolchain) {
		for n := range *numSeeds {
			// Each toolchain has seeds of its own.
			seed := uint64(crc32.ChecksumIEEE([]byte(t.Name()))%1000*1000) + n
			t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { editAndCompare(t, c, seed) })
		}
	})
}

func editAndCompare(t *testing.T, c toolchain, seed uint64) {
	const steps = 6
	templates := template.Must(template.ParseGlob("testdata/edits/*.tmpl"))
	dir, random := t.TempDir(), rand.New(rand.NewPCG(seed, 0))
	render := func(folder, name string, g *generated) {
		var text strings.Builder
		check(t, templates.ExecuteTemplate(&text, name, g))
		writeFile(t, filepath.Join(dir, folder, "source.go"), text.String())
	}
	writeFile(t, filepath.Join(dir, "go.mod"), "module edits\n\ngo 1.25\n")
	render("fixed", "fixed.go.tmpl", nil)
	packages := []*generated{{Name: "optional"}, {Name: "leaf"}, {Name: "left", Imports: []string{"leaf"}}, {Name: "right", Imports: []string{"leaf"}},
		{Name: "top", Package: "main", Imports: []string{"left", "right"}}}
	write := func(g *generated) {
		render(g.Name, "package.go.tmpl", g)
		writeFile(t, filepath.Join(dir, g.Name, "data.txt"), strings.Repeat(fmt.Sprint("text", g.Pick("embedded file", 9)), 300))
	}
	for _, g := range packages {
		if g.Package == "" {
			g.Package = g.Name
		}
		g.random, g.choices = random, map[string]choice{}
		write(g)
	}

	x := c.build(t, dir, "./top").index(t)
	for step := range steps {
		g := packages[1+random.IntN(len(packages)-1)]
		t.Log("step", step, "edits", []string{g.edit(), g.edit(), g.edit()})
		write(g)
		b := c.build(t, dir, "./top")
		patched, _ := b.patch(t, x)
		if output := b.compare(t, patched, "GODEBUG=clobberfree=1"); !strings.HasSuffix(output, "exit status 0") {
			t.Fatalf("the generated program failed:\n%s", output)
		}
		if step == steps/2 {
			x = b.index(t)
		}
	}
}
