"""OpenTelemetry spans and metrics, with alert rules, a dashboard and a runbook."""

from ._bundle import grafana_dashboard, prometheus_rules, runbook
from ._content import CaptureLevel
from ._export import exporting
from ._telemetry import Telemetry

__all__ = [
    "CaptureLevel",
    "Telemetry",
    "exporting",
    "grafana_dashboard",
    "prometheus_rules",
    "runbook",
]
