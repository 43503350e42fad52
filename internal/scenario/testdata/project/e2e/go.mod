module github.com/devloop-k8s/devloop/e2e

go 1.24
