"""Exporting as the standard `OTEL_*` variables say. Only this module needs the SDK."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from runweave.core import InvalidInput

from ._content import CaptureLevel
from ._spans import harmless
from ._telemetry import Telemetry

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

_QUEUE = 32_768  # the SDK's 2,048 is less than one generation of reactors can end at once
_PROTOCOLS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_PACKAGES = {
    "otlp_proto_http": "runweave-otel[otlp]",
    "otlp_proto_grpc": "opentelemetry-exporter-otlp-proto-grpc",
    "prometheus": "opentelemetry-exporter-prometheus",
}


@contextmanager
def exporting(
    service: str = "runweave", *, capture: CaptureLevel = "none", error_messages: bool = False
) -> Iterator[Telemetry]:
    """Return a `Telemetry` that exports as the `OTEL_*` variables say, by default OTLP over HTTP.

    `service` is the service's name unless a variable gives one. Leaving the block sends what is
    left, waiting for the collector up to the exporter's timeout. The global providers are left
    alone. Raises `InvalidInput` if the SDK, or an exporter that a variable names, is not installed,
    or if a variable has a value that cannot work.
    """
    try:
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    except ImportError:
        raise InvalidInput(
            "Exporting needs the OpenTelemetry SDK. Install runweave-otel[otlp]."
        ) from None

    named = OTELResourceDetector().detect().attributes.get("service.name")
    resource = Resource.create({"service.name": named or service})
    with ExitStack() as stack:
        try:
            tracers, meters = _tracers(resource, stack), _meters(resource, stack)
        except InvalidInput:
            raise
        except (ValueError, OSError, RuntimeError) as error:  # its text may quote a header
            raise InvalidInput(
                f"OpenTelemetry could not start ({type(error).__name__}). Check the values of the "
                "OTEL_* variables, and that any port or file that they name is available."
            ) from error
        yield Telemetry(
            tracer_provider=tracers,
            meter_provider=meters,
            capture=capture,
            error_messages=error_messages,
        )


def _tracers(resource: "Resource", stack: ExitStack) -> "TracerProvider":
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    stack.callback(harmless(provider.shutdown))
    queue = None if _setting("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUE
    for exporter in _exporters("traces"):
        provider.add_span_processor(BatchSpanProcessor(exporter, queue))
    return provider


def _meters(resource: "Resource", stack: ExitStack) -> "MeterProvider":
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader

    readers = [
        each if isinstance(each, MetricReader) else PeriodicExportingMetricReader(each)
        for each in _exporters("metrics")
    ]
    provider = MeterProvider(readers, resource, shutdown_on_exit=False)
    stack.callback(harmless(provider.shutdown))
    return provider


def _exporters(signal: str) -> list[Any]:
    if _setting("OTEL_SDK_DISABLED") == "true":
        return []
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    names = dict.fromkeys(name.strip() for name in (_setting(variable) or "otlp").split(","))
    exporters = []
    for name in (_otlp(signal) if n == "otlp" else n for n in names if n not in ("", "none")):
        found = list(entry_points(group=f"opentelemetry_{signal}_exporter", name=name))
        if not found:
            raise InvalidInput(
                f"The {signal} exporter {name!r} is not installed. Install "
                f"{_PACKAGES.get(name, 'it')}, or set {variable} to another, such as 'console'."
            )
        exporters.append(found[0].load()())
    return exporters


def _otlp(signal: str) -> str:
    variable = _otlp_variable(signal, "PROTOCOL")
    if (protocol := _setting(variable) or "http/protobuf") not in _PROTOCOLS:
        raise InvalidInput(f"{variable} is {protocol!r}. Set 'http/protobuf' or 'grpc'.")
    variable = _otlp_variable(signal, "ENDPOINT")
    address = _setting(variable)
    # The exporter would find this out only when it drops the first batch.
    if address and protocol != "grpc" and not re.match(r"https?://[^/]", address):
        raise InvalidInput(f"{variable} is not a URL. Write it as in 'http://localhost:4318'.")
    return _PROTOCOLS[protocol]


def _otlp_variable(signal: str, name: str) -> str:
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}"
    return own if _setting(own) else f"OTEL_EXPORTER_OTLP_{name}"


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
