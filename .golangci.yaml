version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable: [errorlint, revive, unconvert]
  exclusions:
    presets: []
    # Exceptions stand here, and not in nolint comments. golangci-lint shares its cache among checkouts, but looks for
    # such a comment at the path that it first saw, and so fails once that checkout has been edited or deleted.
    rules:
      # Sysinfo's fields have 32 bits on some architectures.
      - {linters: [unconvert], path: internal/build/memory_linux\.go$}
      # Projects still use these fields of a kustomization.
      - {linters: [staticcheck], text: "(PatchesJson6902|PatchesStrategicMerge) is deprecated"}
  settings:
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-return
        - name: receiver-naming
        - name: unreachable-code
        - name: unused-parameter
          arguments: [{allowRegex: "^(_|t$)"}]
        - name: var-naming
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
