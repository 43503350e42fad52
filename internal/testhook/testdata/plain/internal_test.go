package plain

import tests "testing"

func TestUnnamed(*tests.T) {}

func TestBlank(_ *tests.T) { Delete("blank") }
