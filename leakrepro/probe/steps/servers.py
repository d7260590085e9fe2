"""All that is known of web servers and frameworks: where a request begins and ends, and which route took it."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any, Callable, Iterable

from ..interpreter import patches
from ..interpreter.imports import when_imported
from ..interpreter.objects import attributes_of
from ..interpreter.unpatched import _thread

_UVICORN = [f"uvicorn.protocols.http.{name}_impl" for name in ("h11", "httptools", "zttp", "zttp_h2")]
_GUNICORN = [f"gunicorn.workers.{name}" for name in ("sync", "gthread", "base_async")]
_SERVING_CODE = ("/uvicorn/server.py", "/gunicorn/workers/")


class Listener:
    """The receiver of requests. None of its methods may raise an exception of its own."""

    def expect(self) -> None:
        """A server's code has been loaded."""

    def begin(self, token: object) -> None:
        """The token stands for the request until it ends."""

    def end(self, token: object, method: object, path: object, pattern: object, handler: object) -> None:
        """`pattern` is the framework's own, if it has one. A token that has not begun is ignored."""


def runs_a_server(frames: Iterable[FrameType]) -> bool:
    codes = (frame.f_code for frame in frames)
    return any(
        code.co_name == "serve_forever" or any(part in code.co_filename for part in _SERVING_CODE) for code in codes
    )


class ServerHooks:
    def __init__(self, listener: Listener, warn: Callable[[str], None]) -> None:
        self._listener = listener
        self._matched: dict[int, tuple[object, object]] = {}  # by thread: a WSGI request's pattern and handler
        self._scopes: dict[int, Any] = {}  # by the id of a request that gunicorn's ASGI worker is handling

        def install(hook: Callable[[Any], None], module: Any) -> None:
            try:
                hook(module)
                listener.expect()
            except Exception as error:
                warn(f"Requests cannot be counted in this release of {module.__name__}: {error!r}.")

        hooks: dict[str, Callable[[Any], None]] = {
            **dict.fromkeys(_UVICORN, self._hook_uvicorn),
            **dict.fromkeys(_GUNICORN, self._hook_gunicorn),
            "gunicorn.asgi.protocol": self._hook_gunicorn_asgi,
            "gunicorn.workers.gtornado": self._hook_gunicorn_tornado,
            "http.server": self._hook_standard_server,
            "flask.app": self._hook_flask,
        }
        for name, hook in hooks.items():
            when_imported(name, functools.partial(install, hook))

    def _hook_uvicorn(self, module: Any) -> None:
        for owner in _classes_with(module, "run_asgi"):
            patches.replace(owner, "run_asgi", self._around_asgi(owner.run_asgi))

    def _around_asgi(self, run: Any) -> Any:
        @functools.wraps(run)
        async def run_asgi(cycle: Any, app: Any) -> Any:
            self._listener.begin(id(cycle))
            try:
                return await run(cycle, app)
            finally:
                self._end_asgi(id(cycle), getattr(cycle, "scope", {}))

        return run_asgi

    def _end_asgi(self, token: int, scope: Any) -> None:
        get = scope.get
        self._listener.end(token, get("method"), get("path"), getattr(get("route"), "path", None), get("endpoint"))

    def _hook_gunicorn_asgi(self, module: Any) -> None:
        """One method handles a request, and calls another to make the scope in which the app notes the route."""
        owner = module.ASGIProtocol
        for version in ("http", "http2"):
            handle, build = f"_handle_{version}_request", f"_build_{version}_scope"
            if version == "http" or hasattr(owner, handle):  # The first releases of this worker have no HTTP/2.
                patches.replace(owner, build, self._noting_scope(getattr(owner, build)))
                patches.replace(owner, handle, self._around_gunicorn_asgi(getattr(owner, handle)))

    def _noting_scope(self, build: Any) -> Any:
        @functools.wraps(build)
        def build_scope(protocol: Any, request: Any, *arguments: Any, **keywords: Any) -> Any:
            scope = build(protocol, request, *arguments, **keywords)
            if id(request) in self._scopes:
                self._scopes[id(request)] = scope
            return scope

        return build_scope

    def _around_gunicorn_asgi(self, handle: Any) -> Any:
        @functools.wraps(handle)
        async def handle_request(protocol: Any, request: Any, *arguments: Any, **keywords: Any) -> Any:
            self._listener.begin(id(request))
            self._scopes[id(request)] = {}
            try:
                return await handle(protocol, request, *arguments, **keywords)
            finally:
                self._end_asgi(id(request), self._scopes.pop(id(request), {}))

        return handle_request

    def _hook_gunicorn_tornado(self, module: Any) -> None:
        """That worker serves a WSGI app through a container, and an app of Tornado's own through its handlers."""
        container, handler = module.WSGIContainer, module.tornado.web.RequestHandler
        # This fails before Tornado 6.3, and so also in the releases whose `_execute` is not a coroutine.
        patches.replace(container, "handle_request", self._around_tornado(container.handle_request))
        patches.replace(handler, "_execute", self._around_tornado(handler._execute))

    def _around_tornado(self, handle: Any) -> Any:
        @functools.wraps(handle)
        async def handle_request(owner: Any, *arguments: Any, **keywords: Any) -> Any:
            request = attributes_of(owner).get("request") or arguments[0]
            self._listener.begin(id(request))
            try:
                return await handle(owner, *arguments, **keywords)
            finally:
                self._end_in_thread(request, "method", token=id(request))

        return handle_request

    def _hook_gunicorn(self, module: Any) -> None:
        for name in ("handle_request", "handle_http2_request"):
            for owner in _classes_with(module, name):
                patches.replace(owner, name, self._around_wsgi(getattr(owner, name)))

    def _around_wsgi(self, handle: Any) -> Any:
        position = getattr(handle, "__wrapped__", handle).__code__.co_varnames.index("req")

        @functools.wraps(handle)
        def handle_request(*arguments: Any, **keywords: Any) -> Any:
            self._listener.begin(_thread.get_ident())
            try:
                return handle(*arguments, **keywords)
            finally:
                self._end_in_thread(arguments[position] if position < len(arguments) else None, "method")

        return handle_request

    def _end_in_thread(self, request: Any, method: str, token: int | None = None) -> None:
        thread = _thread.get_ident()
        pattern, handler = self._matched.pop(thread, (None, None))
        path = getattr(request, "path", None)
        self._listener.end(token or thread, getattr(request, method, None), path, pattern, handler)

    def _hook_standard_server(self, module: Any) -> None:
        """wsgiref and the development servers of Flask and Django build on http.server, each in its own way."""
        owner = module.BaseHTTPRequestHandler
        parse = owner.parse_request

        @functools.wraps(parse)
        def parse_request(handler: Any) -> Any:
            is_request = parse(handler)
            if is_request:
                self._listener.begin(_thread.get_ident())
            return is_request

        def ending(method: Any) -> Any:
            @functools.wraps(method)
            def end_request(handler: Any) -> Any:
                try:
                    return method(handler)
                finally:
                    self._end_in_thread(handler, "command")

            return end_request

        patches.replace(owner, "parse_request", parse_request)
        for name in ("handle_one_request", "finish"):
            patches.replace(owner, name, ending(getattr(owner, name)))

    def _hook_flask(self, module: Any) -> None:
        prepare = module.Flask.preprocess_request

        @functools.wraps(prepare)
        def preprocess_request(app: Any, *arguments: Any, **keywords: Any) -> Any:
            try:
                rule = sys.modules["flask.globals"].request.url_rule
                self._matched[_thread.get_ident()] = rule.rule, app.view_functions.get(rule.endpoint)
            except (AttributeError, KeyError, RuntimeError):  # No route matched.
                pass
            return prepare(app, *arguments, **keywords)

        patches.replace(module.Flask, "preprocess_request", preprocess_request)


def _classes_with(module: Any, method: str) -> list[Any]:
    classes = (kind for kind in list(vars(module).values()) if isinstance(kind, type))
    return [kind for kind in classes if kind.__module__ == module.__name__ and method in vars(kind)]
