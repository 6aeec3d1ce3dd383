# The archives of a release. See docs/releasing.md.
version: 2
project_name: cellar

before:
  hooks:
    # The tag must be the Python client's version, so that wheels and archives agree.
    - >-
      {{ if .IsSnapshot }}go version{{ else }}git grep -qF 'version = "{{ .Version }}"' clients/python/pyproject.toml{{ end }}
    - go run ./internal/release/notices bin/THIRD_PARTY_NOTICES linux darwin windows

builds:
  - main: ./cmd/cellar
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.releaseVersion=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - LICENSE
      - README.md
      - SECURITY.md
      - docs/*
      - src: bin/THIRD_PARTY_NOTICES
        strip_parent: true

checksum:
  name_template: checksums.txt
  algorithm: sha256

changelog:
  disable: true

release:
  draft: true
