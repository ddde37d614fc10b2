"""The `runweave-eval` command."""
