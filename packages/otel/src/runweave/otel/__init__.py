"""OpenTelemetry spans, metrics, alert rules and a dashboard."""
