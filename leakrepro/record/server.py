"""What a record holds of a server. Of a request it has only the method and the route's pattern."""

from msgspec import Struct

from leakrepro.record.inspection import Site


class Route(Struct, kw_only=True):
    pattern: str  # as in `GET /items/{id}`
    requests: int
    weighed: int = 0  # requests that ran alone, and had the memory read before and after them
    gained: int = 0  # the bytes that those requests gained in all
    handler: Site | None = None  # the first line of the user's function
    last_line: int = 0


class Server(Struct, kw_only=True):
    routes: list[Route] = []  # of the process that the record describes
    workers: int = 1  # the number of workers that served at the same time

    @property
    def requests(self) -> int:
        return sum(route.requests for route in self.routes)
