# Built by `python -m scripts.site`, which stages the pages and the source for Zensical.
site_name: runweave
site_description: A Python runtime for LLM agents that act on the world
docs_dir: pages
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: indigo }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo }

markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, { toc: { permalink: true } }]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [source]
          options:
            filters: ["!^_", "^__(call|getitem|iter|aiter|enter|aenter)__$"]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - runweave: README.md
  - Start:
      - docs/install.md
      - docs/tutorial.md
      - docs/expense-audit.md
      - docs/migrating.md
  - Act:
      - docs/agents.md
      - docs/tools.md
      - docs/workflows.md
      - docs/values.md
      - docs/runs.md
      - docs/effects.md
      - docs/waiting.md
      - docs/models.md
      - docs/providers.md
      - docs/mcp.md
  - Know:
      - docs/context.md
      - docs/pipelines.md
      - docs/history.md
      - docs/sources.md
      - docs/knowledge.md
      - docs/memory.md
      - docs/tables.md
      - docs/recipes.md
  - Operate:
      - docs/cli.md
      - docs/operations.md
      - docs/viewer.md
      - docs/replay.md
      - docs/customers.md
      - docs/stores.md
      - docs/encryption.md
      - docs/service.md
      - docs/conversations.md
      - docs/serving.md
      - docs/deployment.md
      - docs/telemetry.md
  - Test:
      - docs/testing.md
      - docs/evaluation.md
  - Trust:
      - docs/guarantees.md
      - docs/security.md
      - docs/limits.md
      - docs/reliability.md
      - docs/performance.md
  - Look up:
      - docs/reference.md
      - docs/architecture.md
      - rfcs/README.md
      - CONTRIBUTING.md
      - docs/releasing.md
      - CHANGELOG.md
