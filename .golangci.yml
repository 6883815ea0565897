version: "2"

run:
  timeout: 30m

linters:
  default: none
  enable:
    - depguard
    - errcheck
    - errorlint
    - gocritic
    - ineffassign
    - misspell
    - nolintlint
    - revive
    - staticcheck
    - unconvert
    - unused
    - usestdlibvars
  settings:
    depguard:
      rules:
        storage:
          files: ["**/storage/**", "!$test"]
          deny:
            - {pkg: github.com/flotilla-sh/flotilla/api, desc: storage knows none of our kinds}
            - {pkg: github.com/flotilla-sh/flotilla/server, desc: imports point down}
            - {pkg: github.com/flotilla-sh/flotilla/controllers, desc: imports point down}
            - {pkg: github.com/flotilla-sh/flotilla/embed, desc: imports point down}
        server:
          files: ["**/server/**", "!$test"]
          deny:
            - {pkg: github.com/flotilla-sh/flotilla/api, desc: server knows none of our kinds}
            - {pkg: github.com/flotilla-sh/flotilla/controllers, desc: imports point down}
            - {pkg: github.com/flotilla-sh/flotilla/embed, desc: imports point down}
        controllers:
          files: ["**/controllers/**", "!$test"]
          deny:
            - {pkg: github.com/flotilla-sh/flotilla/embed, desc: imports point down}
            - {pkg: github.com/flotilla-sh/flotilla/cmd, desc: imports point down}
        flags:
          files: ["**/controllers/**", "**/embed/**", "**/server/**"]
          deny:
            - {pkg: sigs.k8s.io/controller-runtime$, desc: "it registers a flag in the host program; import its subpackages"}
        decide:
          files: ["**/controllers/decide/**"]
          deny:
            - {pkg: k8s.io/kubernetes, desc: decisions build and test in seconds}
            - {pkg: k8s.io/client-go/rest, desc: decisions do no I/O}
            - {pkg: sigs.k8s.io/controller-runtime, desc: decisions do no I/O}
            - {pkg: net/http, desc: decisions do no I/O}
    staticcheck:
      # An error for people has a second line, a sentence that gives the way out.
      checks: [all, -ST1000, -ST1003, -ST1005, -ST1020, -ST1021, -ST1022]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    presets: [comments, std-error-handling]
    rules:
      - {linters: [revive], text: "^error-strings"}

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
