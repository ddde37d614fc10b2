"""Checks, builds and publishes releases. docs/releasing.md is the runbook."""
