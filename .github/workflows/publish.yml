# Uploads the files of existing GitHub releases to the index. docs/releasing.md is the runbook.
name: Publish

on:
  workflow_dispatch:
    inputs:
      tags:
        description: "The releases to publish, separated by spaces, in any order."
        type: string
        required: true
      version:
        description: "Type the version to confirm. If the tags have several, type each."
        type: string
        required: true

permissions:
  contents: read

concurrency: publish

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    env:
      TAGS: ${{ inputs.tags }}
    steps:
      - name: Confirm the version
        env:
          TYPED: ${{ inputs.version }}
        run: |
          read -ra tags <<<"$TAGS"
          read -ra typed <<<"$TYPED"
          if [ "$(printf '%s\n' "${tags[@]##*-v}" | sort -u)" != "$(printf '%s\n' "${typed[@]}" | sort -u)" ]; then
            echo "::error::The version you typed is not that of the tags."
            exit 1
          fi
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          enable-cache: false
      - name: Verify the checksums, and show the reviewer the order
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          read -ra tags <<<"$TAGS"
          for tag in "${tags[@]}"; do gh release download --dir "dist/$tag" -- "$tag"; done
          uv run --no-project --with packaging==26.4 python -m scripts.release publish --dry-run dist/* |
            sed 's/^/1. /' | tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: releases
          path: dist
          if-no-files-found: error

  upload:
    needs: plan
    runs-on: ubuntu-latest
    timeout-minutes: 20
    environment: publish
    permissions:
      contents: read
      id-token: write # uv trades it for a short-lived token, and signs attestations with it
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0
        with:
          version: "0.13.15" # attestations are a preview feature, which may change
          enable-cache: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: releases
          path: dist
      - env:
          UPLOAD_URL: ${{ vars.UPLOAD_URL }}
          INDEX_URL: ${{ vars.INDEX_URL }}
          UV_PREVIEW_FEATURES: pypi-attestations
          UV_PUBLISH_ATTESTATIONS: always # fails unless publishing is trusted and signing works
        run: |
          uv run --no-project --with packaging==26.4 python -m scripts.release publish \
            --upload-url "$UPLOAD_URL" --index-url "$INDEX_URL" dist/*
