"""A package index of tiny wheels, served on loopback."""

import base64
import contextlib
import io
import json
import os
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PASSWORD = "s3cret-word"
PATH_TOKEN = "t0ken-in-path"


def wheel(name, version, code="", requires=(), tag="py3-none-any", modules=None, commands=()):
    """Its file name and content. `modules` replace the one module. Each of `commands` is NAME = TARGET."""
    info = f"{name}-{version}.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        **(modules or {f"{name}.py": f"__version__ = {version!r}\n{code}\n"}),
        **({f"{info}/entry_points.txt": "\n".join(["[console_scripts]", *commands])} if commands else {}),
        f"{info}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {requirement}" for requirement in requires), ""]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return f"{name}-{version}-{tag}.whl", content.getvalue()


class PackageIndex(ThreadingHTTPServer):
    """It wants a password, and has a token in its path, so that every test can check that neither gets out."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.files, self.requests = {}, {}, []
        self.down = False
        self.downloads_allowed = threading.Event()
        self.downloads_allowed.set()
        self.url = f"http://someone:{PASSWORD}@127.0.0.1:{self.server_port}/{PATH_TOKEN}/simple"

    def publish(self, name, version, day, code="", yanked=False, **options):
        filename, self.files[filename] = wheel(name, version, code, **options)
        entry = {"filename": filename, "url": f"../../files/{filename}", "hashes": {}, "yanked": yanked}
        self.pages.setdefault(name, []).append(entry | ({"upload-time": f"{day}T12:00:00Z"} if day else {}))

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, name = self.server, self.path.rstrip("/").rpartition("/")[2]
        index.requests.append(name)
        if index.down:
            return None
        if self.headers["Authorization"] != f"Basic {base64.b64encode(f'someone:{PASSWORD}'.encode()).decode()}":
            return self.answer(401)
        if name in index.files:
            index.downloads_allowed.wait()
            return self.answer(200, index.files[name])
        if name not in index.pages:
            return self.answer(404)
        page = {"meta": {"api-version": "1.0"}, "name": name, "files": index.pages[name]}
        return self.answer(200, json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json")

    do_HEAD = do_GET

    def answer(self, status, body=b"", kind="application/octet-stream"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving_index(folder, monkeypatch):
    with PackageIndex() as server:
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        monkeypatch.setenv("PIP_RETRIES", "0")
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        monkeypatch.setenv("UV_CACHE_DIR", str(folder / "uv-cache"))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.downloads_allowed.set()
        server.shutdown()


def assert_no_secret(*texts):
    for text in texts:
        assert PASSWORD not in text
        assert PATH_TOKEN not in text
