version: "2"
run:
  build-tags: [live]
linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - unconvert
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
