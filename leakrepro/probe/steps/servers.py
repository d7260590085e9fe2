"""All that is known of web servers and frameworks: where a request begins and ends, and which route took it."""

from __future__ import annotations

import functools
import sys
from types import FrameType
from typing import Any, Callable, Iterable

from ..interpreter import patches
from ..interpreter.imports import when_imported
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

        def install(hook: Callable[[Any], None], module: Any) -> None:
            try:
                hook(module)
                listener.expect()
            except Exception as error:
                warn(f"Requests cannot be counted in this release of {module.__name__}: {error!r}.")

        hooks: dict[str, Callable[[Any], None]] = {
            **dict.fromkeys(_UVICORN, self._hook_uvicorn),
            **dict.fromkeys(_GUNICORN, self._hook_gunicorn),
            "http.server": self._hook_standard_server,
            "flask.app": self._hook_flask,
        }
        for name, hook in hooks.items():
            when_imported(name, functools.partial(install, hook))

    def _hook_uvicorn(self, module: Any) -> None:
        for owner in _classes_with(module, "run_asgi"):
            patches.replace(owner, "run_asgi", self._around_asgi(owner.run_asgi))

    def _around_asgi(self, run: Any) -> Any:
        begin, end = self._listener.begin, self._listener.end

        @functools.wraps(run)
        async def run_asgi(cycle: Any, app: Any) -> Any:
            begin(id(cycle))
            try:
                return await run(cycle, app)
            finally:
                get = getattr(cycle, "scope", {}).get
                end(id(cycle), get("method"), get("path"), getattr(get("route"), "path", None), get("endpoint"))

        return run_asgi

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

    def _end_in_thread(self, request: Any, method: str) -> None:
        thread = _thread.get_ident()
        pattern, handler = self._matched.pop(thread, (None, None))
        self._listener.end(thread, getattr(request, method, None), getattr(request, "path", None), pattern, handler)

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
