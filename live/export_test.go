package live

// IgnoreReplies switches the overlay off, which leaves a view that is no better than its watch.
func IgnoreReplies() ViewOption { return func(v *View) { v.ignoreReplies = true } }
