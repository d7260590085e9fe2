"""A server's guilty route, as a sentence."""

from leakrepro.analysis.diagnosis.routes import guilty_route
from leakrepro.record.diagnosis import Diagnosis
from leakrepro.record.inspection import Site
from leakrepro.record.model import Measurement, Verdict
from leakrepro.units import format_size, plural


def add_route(diagnosis: Diagnosis, measurement: Measurement, verdict: Verdict) -> None:
    server = measurement.server
    if server is None or measurement.step_source != "requests" or not verdict.leaks_memory:
        return
    line = Site(file=diagnosis.file, line=diagnosis.line) if diagnosis.file and diagnosis.line else None
    guilty = guilty_route(server.routes, verdict.bytes_per_step or 0, line)
    if guilty is None:
        diagnosis.route_evidence = "Not known. Send requests to one route at a time, or one request at a time."
        return
    route, each = guilty.route, format_size(guilty.bytes_each)
    share = f"It had {route.requests:,} of the {plural(server.requests, 'request')}."
    diagnosis.route, diagnosis.route_bytes = route.pattern, round(guilty.bytes_each)
    diagnosis.route_evidence = {
        "only": "Every request went to it.",
        "weighed": f"Each of its requests keeps {each}, measured on {route.weighed:,} that ran alone. {share}",
        "handler": f"The growth is in its handler, and comes to {each} for each of its requests. {share}",
    }[guilty.basis]
