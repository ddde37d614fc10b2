"""Whether anything would receive a signal."""

from opentelemetry.metrics import MeterProvider, get_meter_provider
from opentelemetry.trace import TracerProvider, get_tracer_provider

# The API's own providers do nothing. Its stand-in for a meter provider has no public name.
_API = ("opentelemetry.trace.", "opentelemetry.metrics.")


class Providers:
    """The given providers, or else the global ones, which may be set up at any time."""

    def __init__(self, tracers: TracerProvider | None, meters: MeterProvider | None) -> None:
        self._tracers, self._meters = tracers, meters
        self._found = False  # a global provider cannot be replaced, so this lasts

    def are_set_up(self) -> bool:
        self._found = self._found or (
            _is_real(self._tracers or get_tracer_provider())
            or _is_real(self._meters or get_meter_provider())
        )
        return self._found


def _is_real(provider: object) -> bool:
    return not f"{type(provider).__module__}.".startswith(_API)
