# Rules for runweave.otel. They assume the default translation of OpenTelemetry names.
# `or 0 * total` makes a ratio 0 while nothing fails, and `> 0` leaves it absent without traffic.
groups:
  - name: runweave.recording
    interval: 30s
    rules:
      - record: runweave:agent_runs:rate5m
        expr: |
          sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[5m]))
      - record: runweave:agent_errors:ratio_rate5m
        expr: |
          (
            sum by (job) (rate(runweave_agent_errors_total[5m]))
            or 0 * sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[5m]))
          )
          / (sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[5m])) > 0)
      - record: runweave:agent_errors:ratio_rate30m
        expr: |
          (
            sum by (job) (rate(runweave_agent_errors_total[30m]))
            or 0 * sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[30m]))
          )
          / (sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[30m])) > 0)
      - record: runweave:agent_errors:ratio_rate1h
        expr: |
          (
            sum by (job) (rate(runweave_agent_errors_total[1h]))
            or 0 * sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[1h]))
          )
          / (sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[1h])) > 0)
      - record: runweave:agent_errors:ratio_rate6h
        expr: |
          (
            sum by (job) (rate(runweave_agent_errors_total[6h]))
            or 0 * sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[6h]))
          )
          / (sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[6h])) > 0)
      - record: runweave:agent_budget_exhaustions:ratio_rate15m
        expr: |
          (
            sum by (job) (rate(runweave_agent_budget_exhaustions_total[15m]))
            or 0 * sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[15m]))
          )
          / (sum by (job) (rate(runweave_agent_operation_duration_seconds_count{runweave_status!="waiting"}[15m])) > 0)
      - record: runweave:mcp_sampling_failures:ratio_rate5m
        expr: |
          (
            sum by (job) (rate(runweave_mcp_sampling_failures_total[5m]))
            or 0 * sum by (job) (rate(runweave_mcp_sampling_requests_total[5m]))
          )
          / (sum by (job) (rate(runweave_mcp_sampling_requests_total[5m])) > 0)
      - record: runweave:agent_duration_seconds:p95_5m
        expr: |
          histogram_quantile(
            0.95, sum by (job, le) (rate(runweave_agent_operation_duration_seconds_bucket{runweave_status!="waiting"}[5m]))
          )
      - record: runweave:mcp_sampling_duration_seconds:p95_5m
        expr: |
          histogram_quantile(
            0.95, sum by (job, le) (rate(runweave_mcp_sampling_duration_seconds_bucket[5m]))
          )

  - name: runweave.alerts
    interval: 30s
    rules:
      - alert: RunweaveFastBurn
        expr: runweave:agent_errors:ratio_rate5m > 0.144 and runweave:agent_errors:ratio_rate1h > 0.144
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Over 14.4% of agent runs are failing in {{ $labels.job }}.
          runbook_url: runbook.md#fast-burn
      - alert: RunweaveSlowBurn
        expr: runweave:agent_errors:ratio_rate30m > 0.06 and runweave:agent_errors:ratio_rate6h > 0.06
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Over 6% of agent runs have been failing for hours in {{ $labels.job }}.
          runbook_url: runbook.md#slow-burn
      - alert: RunweaveLatency
        expr: runweave:agent_duration_seconds:p95_5m > 30
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over 5% of agent runs take more than 30 seconds in {{ $labels.job }}.
          runbook_url: runbook.md#latency
      - alert: RunweaveBudget
        expr: runweave:agent_budget_exhaustions:ratio_rate15m > 0.02
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Over 2% of agent runs run out of budget in {{ $labels.job }}.
          runbook_url: runbook.md#budget
      - alert: RunweaveSampling
        expr: runweave:mcp_sampling_failures:ratio_rate5m > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Over 5% of MCP sampling requests are failing in {{ $labels.job }}.
          runbook_url: runbook.md#sampling
      # The rest need `runweave monitor`.
      - alert: RunweaveQueueStuck
        expr: max by (job) (runweave_store_queue_age_seconds) > 300
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A run has been due for over 5 minutes with no worker on it in {{ $labels.job }}.
          runbook_url: runbook.md#stuck-queue
      - alert: RunweaveInboxAgeing
        expr: max by (job) (runweave_store_inbox_age_seconds) > 4 * 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An item has waited for a person for over 4 hours in {{ $labels.job }}.
          runbook_url: runbook.md#ageing-inbox
      - alert: RunweaveStoreUnread
        expr: |
          max by (job) (runweave_store_up) == 0
          or (0 * max by (job) (max_over_time(runweave_store_up[1h])) unless max by (job) (runweave_store_up))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The monitor has stopped, or cannot read the store, in {{ $labels.job }}.
          runbook_url: runbook.md#unread-store
