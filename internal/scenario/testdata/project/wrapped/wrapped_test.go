package wrapped_test

import (
	"testing"

	_ "example.test/project/helper"
)

func TestWrapped(*testing.T) {}
