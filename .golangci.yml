version: "2"

run:
  build-tags: [long]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - intrange
    - makezero
    - misspell
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    depguard:
      rules:
        real-server:
          deny:
            - pkg: k8s.io/client-go/kubernetes/fake
              desc: test against the sandbox, with faults from internal/testkit/faultproxy
            - pkg: k8s.io/client-go/dynamic/fake
              desc: test against the sandbox, with faults from internal/testkit/faultproxy
        sandbox-has-no-client:
          files: ["**/sandbox/*.go", "!**/sandbox/sandboxtest/*.go", "!$test"]
          deny:
            - pkg: github.com/thole-dev/thole
              desc: the client is tested on the sandbox, so the sandbox does without it
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove and printing
    rules:
      - path: _test\.go
        linters: [unparam]

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
