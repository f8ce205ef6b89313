package fields

// Schema is a node of a custom resource's OpenAPI schema. Nil says nothing.
type Schema map[string]any

func (s Schema) child(keys ...string) Schema {
	for _, key := range keys {
		s, _ = s[key].(map[string]any)
	}
	return s
}

// Rule is a validation rule of a custom resource.
type Rule struct {
	Text, Message string
	// Computed reports that the message comes from an expression.
	Computed bool
}

// Rules returns the rules whose failure the server reports at the path.
func (s Schema) Rules(path Path) []Rule {
	var rules []Rule
	for i := 0; s != nil; i++ {
		listed, _ := s["x-kubernetes-validations"].([]any)
		for _, item := range listed {
			rule, _ := item.(map[string]any)
			text, _ := rule["rule"].(string)
			message, _ := rule["message"].(string)
			if _, moved := rule["fieldPath"]; moved || i == len(path) {
				rules = append(rules, Rule{Text: text, Message: message, Computed: rule["messageExpression"] != nil})
			}
		}
		if i == len(path) {
			break
		}
		if items := s.child("items"); items != nil {
			s = items
		} else if named := s.child("properties", path[i].name); named != nil {
			s = named
		} else {
			s = s.child("additionalProperties")
		}
	}
	return rules
}
