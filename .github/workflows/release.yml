# Turns a signed tag into a GitHub release. It cannot publish. docs/releasing.md is the runbook.
name: Release

on:
  push:
    tags: ["runweave*-v*"]

permissions:
  contents: read

env:
  GH_REPO: ${{ github.repository }}
  TAG: ${{ github.ref_name }}

jobs:
  signature:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - name: Require a signed tag
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          read -r kind object < <(gh api "repos/$GH_REPO/git/ref/tags/$TAG" --jq '.object | "\(.type) \(.sha)"')
          if [ "$kind" != tag ] || [ "$(gh api "repos/$GH_REPO/git/tags/$object" --jq .verification.verified)" != true ]; then
            echo "::error::$TAG has no signature that GitHub can verify."
            exit 1
          fi

  check:
    needs: signature
    runs-on: ubuntu-latest
    timeout-minutes: 75
    container: python:3.11-bookworm # .ci/servers installs Debian's packages
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0 # the API check compares with the last tags
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          enable-cache: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
          cache-downloads: false
      - run: |
          git config --global --add safe.directory '*'
          uv run python -m scripts.release check --online "$TAG" --out dist/files
          uv run python -m scripts.release notes "$TAG" >dist/notes.md
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: release
          path: dist
          if-no-files-found: error

  # The one job that may write runs none of the project's code.
  attach:
    needs: check
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: release
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd files && sha256sum --check --strict SHA256SUMS)
          gh release create "$TAG" files/* --verify-tag --title "$TAG" --notes-file notes.md
