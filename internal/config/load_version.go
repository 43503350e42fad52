package config

import (
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"
)

// workingKeys describe the loop and not the operator, so another version has no say in them. They
// may well name files that its checkout lacks.
var workingKeys = []string{"cluster", "dependencies", "forward", "profiles", "versions", "scenarios", "keep"}

// LoadVersion reads how to build and deploy a checkout of another commit of the working project.
// Of the working local file it takes what suits the operator to this machine.
//
// A commit with no file of its own borrows the working one. Where that does not fit it, it is left
// to detection, and misfit says why.
func LoadVersion(checkout, working Root) (p *Project, misfit, err error) {
	own, local := filepath.Join(checkout.Path, FileName), filepath.Join(working.Path, LocalFileName)
	if !exists(own) {
		if p, misfit = loadVersion(checkout, local, filepath.Join(working.Path, FileName)); misfit == nil {
			return p, nil, nil
		}
	}
	p, err = loadVersion(checkout, local, own)
	return p, misfit, err
}

func loadVersion(checkout Root, local, file string) (*Project, error) {
	d := newDecoder(checkout)
	doc, err := d.read(file)
	if err != nil {
		return nil, err
	}
	machine, err := d.read(local)
	if err != nil {
		return nil, err
	}
	among := func(keys ...string) func(string) bool {
		return func(key string) bool { return slices.Contains(keys, key) }
	}
	keepKeys(doc, func(key string) bool { return !slices.Contains(workingKeys, key) })
	keepKeys(machine, among("operator", "build"))
	keepKeys(value{decoder: d, node: machine}.child("operator").node, among("args", "env", "host"))
	doc = overlay(doc, machine)
	keepKeys(value{decoder: d, node: doc}.child("operator").node, func(key string) bool { return key != "debug" })
	p, err := d.finish(doc)
	if err != nil {
		return nil, err
	}
	if err := detect(p); err != nil {
		return nil, err
	}
	return p, nil
}

// keepKeys removes the other keys from a map, and leaves any other node alone.
func keepKeys(n *yaml.Node, wanted func(key string) bool) {
	if n == nil || n.Kind != yaml.MappingNode {
		return
	}
	var kept []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		if wanted(pair[0].Value) {
			kept = append(kept, pair...)
		}
	}
	n.Content = kept
}
