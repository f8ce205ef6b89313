package scan

// TableRows splits a server-side table in JSON. Each row becomes an object that
// has the metadata of the object it describes. Columns is the table's
// columnDefinitions; a watch sends them with its first event only.
func TableRows(table []byte) (rows []Object, columns []byte, err error) {
	s := scanner{data: table}
	s.members(func(key []byte) {
		switch string(key) {
		case `"columnDefinitions"`:
			if value := s.value(); len(value) > len("null") {
				columns = value
			}
		case `"rows"`:
			s.sequence('[', ']', func() { rows = append(rows, s.row()) })
		default:
			s.value()
		}
	})
	return rows, columns, s.err
}

func (s *scanner) row() Object {
	var row Object
	s.peek()
	start := s.at
	s.members(func(key []byte) {
		if string(key) == `"object"` && s.peek() == '{' {
			row.Meta = s.object().Meta
		} else {
			s.value()
		}
	})
	row.Data = s.data[start:s.at]
	return row
}
