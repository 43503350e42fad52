package config

import _ "embed"

// SchemaURL is where editors fetch the Schema. Users' files name it, so schema.json must not move.
const SchemaURL = "https://raw.githubusercontent.com/devloop-k8s/devloop/main/internal/config/schema.json"

// Schema is the JSON Schema of the configuration files. It is for editors: Load does not use it,
// and knows more, such as which paths exist.
//
//go:embed schema.json
var Schema string
