package conn

import "reflect"

// Attached returns the connection's one value of type T, which starts as zero. It is
// where the packages above this one keep what they need once per client.
func Attached[T any](c *Conn) *T {
	stored, ok := c.attached.Load(reflect.TypeFor[T]())
	if !ok {
		stored, _ = c.attached.LoadOrStore(reflect.TypeFor[T](), new(T))
	}
	value, _ := stored.(*T)
	return value
}
