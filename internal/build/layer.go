package build

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

type layerFile struct {
	path  string
	mode  int64
	owner int
	dir   bool
	data  []byte
	// target makes the file a symbolic link.
	target string
}

// withLayer adds a layer with the files and their parent folders. It has no timestamps, so it is reproducible.
func withLayer(image v1.Image, files []layerFile, uncompressed bool) (v1.Image, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	written := map[string]bool{"/": true}
	var add func(layerFile) error
	add = func(f layerFile) error {
		if written[f.path] {
			return nil
		}
		written[f.path] = true
		if f.target != "" {
			// Write no parent folders, which would replace a link of the base image, such as /bin.
			return w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: f.path[1:], Linkname: f.target, Mode: 0o777})
		}
		if err := add(layerFile{path: path.Dir(f.path), mode: 0o755, dir: true}); err != nil {
			return err
		}
		header := tar.Header{Typeflag: tar.TypeReg, Name: f.path[1:], Mode: f.mode, Uid: f.owner, Gid: f.owner, Size: int64(len(f.data))}
		if f.dir {
			header.Typeflag = tar.TypeDir
		}
		if err := w.WriteHeader(&header); err != nil {
			return err
		}
		_, err := w.Write(f.data)
		return err
	}
	for _, f := range files {
		if err := add(f); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	if uncompressed {
		return mutate.AppendLayers(image, static.NewLayer(archive.Bytes(), types.DockerUncompressedLayer))
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive.Bytes())), nil
	}, tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// withBinary takes the image that ko built on base from an empty program, and puts the real binary in its place,
// uncompressed. ko has no option to skip gzip, and compressing and unpacking take as long as linking.
func withBinary(placeholder, base v1.Image, binary string) (v1.Image, error) {
	layers, err := placeholder.Layers()
	if err != nil {
		return nil, err
	}
	below, err := base.Layers()
	if err != nil {
		return nil, err
	}
	top := len(layers) - 1
	filled, err := fill(layers[top], binary)
	if err != nil {
		return nil, fmt.Errorf("put the binary into ko's layer: %w", err)
	}
	image, err := mutate.AppendLayers(base, append(layers[len(below):top:top], filled)...)
	if err != nil {
		return nil, err
	}
	config, err := placeholder.ConfigFile()
	if err != nil {
		return nil, err
	}
	config = config.DeepCopy()
	config.RootFS.DiffIDs[top], err = filled.DiffID()
	if err != nil {
		return nil, err
	}
	return mutate.ConfigFile(image, config)
}

// fill copies a layer with its modes and capabilities, and gives its only file the content of binary.
func fill(layer v1.Layer, binary string) (v1.Layer, error) {
	placeholder, err := layer.Uncompressed()
	if err != nil {
		return nil, err
	}
	defer func() { _ = placeholder.Close() }()
	program, err := os.Open(binary)
	if err != nil {
		return nil, err
	}
	defer func() { _ = program.Close() }()
	info, err := program.Stat()
	if err != nil {
		return nil, err
	}
	const roomForHeaders = 16 << 10
	archive := bytes.NewBuffer(make([]byte, 0, info.Size()+roomForHeaders))
	in, out, files := tar.NewReader(placeholder), tar.NewWriter(archive), 0
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if header.Typeflag == tar.TypeReg {
			header.Size, files = info.Size(), files+1
		}
		if err := out.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := io.Copy(out, io.NewSectionReader(program, 0, header.Size)); err != nil {
			return nil, err
		}
	}
	if files != 1 {
		return nil, fmt.Errorf("the layer has %d files, want 1", files)
	}
	err = out.Close()
	return static.NewLayer(archive.Bytes(), types.DockerUncompressedLayer), err
}
