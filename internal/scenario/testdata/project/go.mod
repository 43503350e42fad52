module example.test/project

go 1.24

require github.com/devloop-k8s/devloop/e2e v0.0.0

replace github.com/devloop-k8s/devloop/e2e => ./e2e
