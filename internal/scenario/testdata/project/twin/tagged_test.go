//go:build extra

package twin

import "testing"

func TestTagged(*testing.T) {}
