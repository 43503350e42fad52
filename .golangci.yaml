version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable: [errorlint, nolintlint, revive, unconvert]
  exclusions:
    presets: []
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
