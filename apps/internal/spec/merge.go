package spec

import "maps"

// Merge returns base with the fields of over. Maps are merged, and all else is replaced. Neither argument is changed.
func Merge(base, over map[string]any) map[string]any {
	merged := make(map[string]any, len(base)+len(over))
	maps.Copy(merged, base)
	for key, value := range over {
		if inner, isMap := value.(map[string]any); isMap {
			below, _ := merged[key].(map[string]any)
			value = Merge(below, inner)
		}
		merged[key] = value
	}
	return merged
}
