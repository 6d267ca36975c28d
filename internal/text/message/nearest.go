package message

import "strings"

// Nearest returns the candidate that is fewest edits away from a mistyped name.
func Nearest(typed string, candidates []string) string {
	typed = strings.ToLower(Clip(typed, maxQuotedBytes))
	nearest, fewest := "", -1
	for _, candidate := range candidates {
		if edits := distance(typed, strings.ToLower(candidate)); fewest < 0 || edits < fewest {
			nearest, fewest = candidate, edits
		}
	}
	return nearest
}

// distance counts insertions and deletions. A changed letter costs two, which
// favours names that contain what was typed: "selector" finds "node-selector".
func distance(a, b string) int {
	common := make([]int, len(b)+1)
	for i := range len(a) {
		diagonal := 0
		for j := range len(b) {
			above := common[j+1]
			if a[i] == b[j] {
				common[j+1] = diagonal + 1
			} else {
				common[j+1] = max(above, common[j])
			}
			diagonal = above
		}
	}
	return len(a) + len(b) - 2*common[len(b)]
}
