package release

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Digest returns a hash of the release's binaries, settings and objects.
func (r *Release) Digest() string {
	hash := sha256.New()
	out := json.NewEncoder(hash)
	for _, o := range r.Operators {
		_ = out.Encode([]string{o.Binary.Sum, o.Assets})
	}
	for _, image := range r.Images {
		_ = out.Encode([]string{image.Env, image.Binary.Sum, image.Assets})
	}
	for _, dependency := range r.Dependencies {
		_ = out.Encode(dependency.Inputs)
	}
	_, _, _ = out.Encode(r.Settings()), out.Encode(r.Profiles), out.Encode(r.Objects)
	return hex.EncodeToString(hash.Sum(nil))
}
