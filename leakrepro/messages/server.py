"""A server's guilty route, as a sentence."""

from leakrepro.analysis.diagnosis.causes import GuiltyRoute
from leakrepro.record.server import Server
from leakrepro.units import format_size, plural


def describe_route(guilty: GuiltyRoute, server: Server) -> str:
    route, size = guilty.route, format_size(guilty.bytes_each)
    if route is None:
        return "Not known. Send requests to one route at a time, or one request at a time."
    share = f"It had {route.requests:,} of the {plural(server.requests, 'request')}."
    return {
        "only": "Every request went to it.",
        "weighed": f"Each of its requests keeps {size}, measured on {route.weighed:,} that ran alone. {share}",
        "handler": f"The growth is in its handler, and comes to {size} for each of its requests. {share}",
    }[guilty.basis]
