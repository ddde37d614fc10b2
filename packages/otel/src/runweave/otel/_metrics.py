"""The instruments. Every label passes through here, and none can take unboundedly many values."""

from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.metrics import Histogram, Meter

from runweave.model import TokenUsage

from ._spans import Attributes

_OTHER = "_OTHER"
_MAX_MODELS = 100
_ERRORS = frozenset(
    """
    approval_denied authentication budget_exceeded cancelled capability_denied circuit_open conflict
    corrupt_data deadline_exceeded execution http_status idempotency_conflict in_doubt in_progress
    invalid_input invalid_output invalid_payload invalid_request invalid_use invocation lease_lost
    malformed_tool_arguments mcp not_found observability protocol provider reconciliation rejected
    remote session_expired storage stream_state structured_output transport unsupported
    unsupported_feature turn_limit host_only_output policy_denied depth_exceeded race_failed
    step_failed workflow ambiguous_table dispatch diverged mandatory_tool_not_called source_failed
    unreadable_document embedder_changed unsupported_answer
    type_not_found unreadable_table encryption_key erased signal_timeout
    """.split()  # noqa: SIM905
)
_STAGES = frozenset(
    """
    request_validation request_review budget_reservation model_execution response_validation
    response_review lifecycle
    """.split()  # noqa: SIM905
)

_RUN = (0.25, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600)
_TURN = (0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 30, 60, 120)
_CALL = (*_TURN, 300)
_FIRST_CHUNK = (0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 20, 30, 60)
_COST = (0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 50)
_TOKENS = tuple(4**power for power in range(14))
_COUNT = (0, 1, 2, 3, 5, 10, 20, 50, 100)


class Metrics:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, bounds: Sequence[float], about: str) -> Histogram:
            return meter.create_histogram(
                name, unit, about, explicit_bucket_boundaries_advisory=bounds
            )

        counter, client, agent = meter.create_counter, "gen_ai.client", "runweave.agent"
        route, sampling = "runweave.model.route", "runweave.mcp.sampling"
        self._models: set[tuple[Any, ...]] = set()
        self._call = histogram(f"{client}.operation.duration", "s", _CALL, "Model calls")
        self._first_chunk = histogram(
            f"{client}.operation.time_to_first_chunk", "s", _FIRST_CHUNK, "Waits for a first chunk"
        )
        self._tokens = histogram(f"{client}.token.usage", "{token}", _TOKENS, "Tokens per call")
        self._selections = counter(f"{route}.selections", "{call}", "Calls that a route answered")
        self._route_failures = counter(f"{route}.failures", "{attempt}", "Failed route attempts")
        self._run = histogram(f"{agent}.operation.duration", "s", _RUN, "Agent runs")
        self._turn = histogram(f"{agent}.turn.duration", "s", _TURN, "Agent turns")
        self._counts = {
            "turns": histogram(f"{agent}.turns", "{turn}", _COUNT, "Turns per run"),
            "tool_calls": histogram(f"{agent}.tool.calls", "{call}", _COUNT, "Tool calls per run"),
            "delegations": histogram(
                f"{agent}.delegations", "{call}", _COUNT, "Delegations per run"
            ),
            "cost": histogram(f"{agent}.cost", "{USD}", _COST, "Cost of a run's own model calls"),
        }
        self._errors = counter(f"{agent}.errors", "{run}", "Failed or cancelled agent runs")
        self._exhaustions = counter(f"{agent}.budget.exhaustions", "{run}", "Runs out of budget")
        self._samplings = counter(f"{sampling}.requests", "{request}", "Sampling requests")
        self._sampling_failures = counter(f"{sampling}.failures", "{request}", "Failed samplings")
        self._sampling = histogram(f"{sampling}.duration", "s", _TURN, "Sampling requests")

    def model_call(
        self,
        labels: Attributes,
        error: str | None,
        seconds: float,
        first_chunk: float | None,
        usage: TokenUsage,
    ) -> None:
        labels = self._bounded(labels)
        self._call.record(seconds, labels | _error(error))
        if first_chunk is not None:
            self._first_chunk.record(first_chunk, labels)
        for kind, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            if tokens is not None:
                self._tokens.record(tokens, labels | {"gen_ai.token.type": kind})

    def _bounded(self, labels: Attributes) -> Attributes:
        """Limit a label's distinct values, since a service may let its users name the model."""
        key = tuple(labels.values())
        if len(self._models) < _MAX_MODELS:
            self._models.add(key)
        if key in self._models:
            return labels
        return labels | {"gen_ai.provider.name": _OTHER, "gen_ai.request.model": _OTHER}

    def route_selected(self) -> None:
        self._selections.add(1)

    def route_failed(self, error: str) -> None:
        self._route_failures.add(1, _error(error))

    def agent(
        self, status: str, error: str | None, seconds: float, data: Mapping[str, Any]
    ) -> None:
        labels = {"runweave.status": status}
        self._run.record(seconds, labels | _error(error))
        if error is not None:
            self._errors.add(1, labels | _error(error))
        # Adding 0 makes the series exist, so that a rate can see the first exhaustion.
        self._exhaustions.add(int(error == "budget_exceeded"))
        for name, histogram in self._counts.items():
            if (amount := data.get(name)) is not None:
                histogram.record(float(amount), labels)

    def turn(self, status: str, seconds: float) -> None:
        self._turn.record(seconds, {"runweave.status": status})

    def sampling(self, status: str, error: str | None, seconds: float, stage: str | None) -> None:
        labels = {"runweave.status": status}
        self._samplings.add(1, labels)
        self._sampling.record(seconds, labels)
        if error is not None:
            where = {"runweave.mcp.sampling.stage": stage if stage in _STAGES else _OTHER}
            self._sampling_failures.add(1, _error(error) | where)


def _error(kind: str | None) -> dict[str, str]:
    return {} if kind is None else {"error.type": kind if kind in _ERRORS else _OTHER}
