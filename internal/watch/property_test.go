package watch

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// Whatever happens to a tree, a client that scans only when the watcher fires
// catches up, and its cached scans report exactly what a model says changed.
func TestChangesMatchAModel(t *testing.T) {
	folders := rapid.SampledFrom([]string{"tree", "tree/a", "tree/a/b", "tree/c", "outside"})
	names := rapid.SampledFrom([]string{"x", "y", "x~"})
	contents := rapid.SampledFrom([]string{"", "1", "2"})
	base := t.TempDir()

	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(base, "")
		p := project{t, dir}
		p.must(err)
		set, scanner := Trees(p.path("tree")), NewScanner()
		w := newWatcher(nil, systemBackend, shortDelays)
		defer w.Close()
		w.Watch(set)

		disk, checked := map[string]string{}, map[string]string{}
		seen := scanner.Scan(set)
		drawFile := func(t *rapid.T) string { return path.Join(folders.Draw(t, "folder"), names.Draw(t, "name")) }
		remove := func(gone string) {
			p.remove(gone)
			maps.DeleteFunc(disk, func(name, _ string) bool { return within(gone, name) })
		}
		write := func(t *rapid.T) {
			name := drawFile(t)
			disk[name] = contents.Draw(t, "content")
			p.write(name, disk[name])
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": write,
			"save by rename": func(t *rapid.T) {
				name := drawFile(t)
				disk[name] = contents.Draw(t, "content")
				p.write(name+".swp", disk[name])
				p.rename(name+".swp", name)
			},
			"remove file":   func(t *rapid.T) { remove(drawFile(t)) },
			"remove folder": func(t *rapid.T) { remove(folders.Draw(t, "folder")) },
			"move folder": func(t *rapid.T) {
				pair := rapid.Permutation([]string{"tree/a", "tree/c", "outside"}).Draw(t, "from, to")
				remove(pair[1])
				p.mkdir(pair[0])
				p.mkdir("tree")
				p.rename(pair[0], pair[1])
				for name, content := range maps.Clone(disk) {
					if rest, ok := strings.CutPrefix(name, pair[0]); ok {
						delete(disk, name)
						disk[pair[1]+rest] = content
					}
				}
			},
			"check": func(*rapid.T) {
				follow(t, w, set, seen)
				next := scanner.Scan(set)
				want := changedMembers(checked, disk)
				p.expect(next.Changed(seen), want...)
				if same := next.Digest() == seen.Digest(); same != (len(want) == 0) {
					t.Fatalf("same digest = %v, with changes %v", same, want)
				}
				seen, checked = next, maps.Clone(disk)
			},
		})
	})
}

func changedMembers(before, after map[string]string) []string {
	all := maps.Clone(before)
	maps.Copy(all, after)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool {
		was, existed := before[name]
		is, exists := after[name]
		return !within("tree", name) || strings.HasSuffix(name, "~") || existed == exists && was == is
	})
}
