"""The files that an operator installs."""

from importlib.resources import files


def prometheus_rules() -> str:
    """Return the recording and alerting rules, as the YAML of a Prometheus rule file."""
    return _read("rules.yaml")


def grafana_dashboard() -> str:
    """Return the dashboard, as JSON for Grafana to import. It needs the recording rules."""
    return _read("dashboard.json")


def runbook() -> str:
    """Return the Markdown to which each alert links, as `runbook.md`."""
    return _read("runbook.md")


def _read(name: str) -> str:
    return (files("runweave.otel") / "bundle" / name).read_text(encoding="utf-8")
