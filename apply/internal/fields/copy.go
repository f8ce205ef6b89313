package fields

// Copy returns a deep copy in which change has been applied to every value that is neither a map nor a list.
func Copy(object map[string]any, change func(any) any) map[string]any {
	var copyOf func(any) any
	copyOf = func(value any) any {
		switch value := value.(type) {
		case map[string]any:
			return Copy(value, change)
		case []any:
			out := make([]any, len(value))
			for i, item := range value {
				out[i] = copyOf(item)
			}
			return out
		}
		return change(value)
	}
	out := make(map[string]any, len(object))
	for key, value := range object {
		out[key] = copyOf(value)
	}
	return out
}
