package phrase

import "fmt"

// Few returns up to most items, and then one that counts the rest. It leaves items unchanged.
func Few(items []string, most int) []string {
	if len(items) <= most {
		return items
	}
	return append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
}
