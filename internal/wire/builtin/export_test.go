package builtin

// Table is the table, for tests that cannot be in this package since the sandbox's helpers import it.
var Table = table
