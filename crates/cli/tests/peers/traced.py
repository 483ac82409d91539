"""Runs a Starlette program under OpenTelemetry's own instrumentation: traced.py COLLECTOR_URL PROGRAM."""

import runpy
import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.starlette import StarletteInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider(resource=Resource({"service.name": "python"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{sys.argv[1]}/v1/traces"), schedule_delay_millis=50))
trace.set_tracer_provider(provider)
StarletteInstrumentor().instrument()
runpy.run_path(sys.argv[2])
