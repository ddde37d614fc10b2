"""Telemetry kept in memory, and a loopback OTLP receiver."""

import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from runweave import Agent, tool
from runweave.model import ToolCall, TransportError
from runweave.otel import Telemetry
from runweave.testkit import ScriptedModel

ROOT = Path(__file__).parents[2]
MARKER = "zebra-7f3a"


@tool(effect="read_only")
async def echo(input: str) -> str:
    """Say it back."""
    return input


def call(name, input="x", id="call-1"):
    return ToolCall.of(id, name, {"input": input})


def down(message="Down."):
    return ScriptedModel(respond=lambda _: TransportError(message, retry="safe"), name="down")


def using(tool, name="helper", input="x", **model):
    """An agent that makes one call, and then answers."""
    return Agent(name, ScriptedModel(call(tool.name, input), "Done.", **model), tools=[tool])


def outline(rows):
    """Draw `(id, parent id, name)` rows as an indented tree. An orphan is drawn as a root."""
    children, ids = defaultdict(list), {row[0] for row in rows}
    for id, parent, name in rows:
        children[parent if parent in ids else None].append((id, name))

    def lines(parent, indent):
        for id, name in children[parent]:
            yield indent + name
            yield from lines(id, indent + "  ")

    return list(lines(None, ""))


class Observed(SpanProcessor):
    """A `Telemetry`, and all that it has emitted."""

    def __init__(self, views=(), **settings):
        self.started, self.spans, self._reader = [], [], InMemoryMetricReader()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.tracer = self.provider.get_tracer("test")
        meters = MeterProvider([self._reader], shutdown_on_exit=False, views=views)
        self.telemetry = Telemetry(tracer_provider=self.provider, meter_provider=meters, **settings)
        self.on = {"journal": self.telemetry, "policies": [self.telemetry]}

    def on_start(self, span, parent_context=None):
        self.started.append(span.context.span_id)

    def on_end(self, span):
        self.spans.append(span)

    def named(self, prefix):
        return [span for span in self.spans if span.name.startswith(prefix)]

    def one(self, prefix):
        [span] = self.named(prefix)
        return span

    def tree(self):
        """The outline, having checked that every span that began has ended, once."""
        ended = {span.context.span_id: span for span in self.spans}
        assert sorted(self.started) == sorted(span.context.span_id for span in self.spans)
        spans = [(id, ended[id]) for id in self.started]
        return outline([(id, s.parent and s.parent.span_id, s.name) for id, s in spans])

    def metrics(self):
        data = self._reader.get_metrics_data()
        scopes = data.resource_metrics[0].scope_metrics if data else []
        return {metric.name: metric for scope in scopes for metric in scope.metrics}

    def points(self, name):
        metric = self.metrics().get(name)
        return list(metric.data.data_points) if metric else []


class Received:
    def __init__(self):
        self.requests = []

    @property
    def bytes(self):
        return b"".join(request.body for request in self.requests)

    def _decoded(self, path, message):
        return [message.FromString(r.body) for r in self.requests if r.path == path]

    @property
    def resources(self):
        exports = self._decoded("/v1/traces", ExportTraceServiceRequest)
        return [resource for export in exports for resource in export.resource_spans]

    @property
    def service(self):
        return text_attributes(self.resources[0].resource)["service.name"]

    @property
    def spans(self):
        spans = [s for r in self.resources for scope in r.scope_spans for s in scope.spans]
        return sorted(spans, key=lambda span: (span.start_time_unix_nano, -span.end_time_unix_nano))

    @property
    def metrics(self):
        return {
            metric.name
            for export in self._decoded("/v1/metrics", ExportMetricsServiceRequest)
            for resource in export.resource_metrics
            for scope in resource.scope_metrics
            for metric in scope.metrics
        }

    def tree(self):
        return outline([(s.span_id, s.parent_span_id, s.name) for s in self.spans])


def text_attributes(holder):
    return {each.key: each.value.string_value for each in holder.attributes}


@contextmanager
def receiving():
    """Take OTLP over HTTP on a loopback port, answering with the receiver's `status`."""
    received = Received()
    received.status = 200

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            assert "Content-Encoding" not in self.headers  # or a search of the bytes proves nothing
            request = SimpleNamespace(path=self.path, headers=self.headers, body=body)
            received.requests.append(request)
            self.send_response(received.status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        received.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield received
        finally:
            server.shutdown()
