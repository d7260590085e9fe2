"""A small project with a leak in a callback, set up in each of the ways that people have theirs."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from uv import find_uv_bin

from tests.support.package_index import wheel

PASSWORD = "Tr0ub4dor-horse-77"
FILES = {
    "acme/__init__.py": "",
    "acme/unused.py": "IDEA = 'never imported'\n",
    "acme/callbacks.py": """
class History:
    def __init__(self):
        self.batches = []

    def on_batch(self, batch):
        self.batches.append(batch)
""",
    "acme/conf/defaults.ini": f"[run]\nsize = 200000\npassword = {PASSWORD}\n",
    "acme/conf/production.ini": "[run]\nsize = 1\n",
    "acme/cli.py": """
import argparse, configparser, time
from pathlib import Path
from .callbacks import History

def main():
    settings = configparser.ConfigParser()
    settings.read(Path(__file__).parent / "conf" / "defaults.ini")
    parser = argparse.ArgumentParser()
    parser.add_argument("action")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--size", default=int(settings["run"]["size"]))
    options = parser.parse_args()
    history = History()
    for step in range(options.steps):
        history.on_batch(b"x" * options.size)
        time.sleep(0.01)

if __name__ == "__main__":
    main()
""",
}
ARGUMENTS = ["train", "--steps", "150"]


class SetUp(NamedTuple):
    command: list
    cwd: Path
    env: dict
    code: Path  # the folder that has the package


def set_up(folder, how, files=FILES):
    """`how` is `folder`, `src`, `editable` or `installed`."""
    repository, elsewhere, python = folder / "repository", folder / "elsewhere", folder / "venv/bin/python"
    code = repository if how == "folder" else repository / "src"
    elsewhere.mkdir()
    if how != "installed":
        for name, text in files.items():
            (code / name).parent.mkdir(parents=True, exist_ok=True)
            (code / name).write_text(text)
        (repository / "pyproject.toml").touch()
    if how in ("folder", "src"):
        env = {"PYTHONPATH": "src"} if how == "src" else {}
        return SetUp([sys.executable, "-m", "acme.cli", *ARGUMENTS], repository, env, code)
    # A build backend makes this same wheel for `pip install -e`.
    modules = files if how == "installed" else {"__editable__.acme_trainer-1.0.pth": f"{code}\n"}
    name, content = wheel("acme_trainer", "1.0", modules=modules, commands=["acme-train = acme.cli:main"])
    (folder / name).write_bytes(content)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--offline", "--python", python, folder / name], check=True)
    [site] = folder.glob("venv/lib/python*/site-packages")
    if how == "editable":
        origin = {"url": repository.as_uri(), "dir_info": {"editable": True}}
        (site / "acme_trainer-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    code = code if how == "editable" else site
    return SetUp([python.with_name("acme-train"), *ARGUMENTS], elsewhere, {}, code)


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path: path.read_bytes() for path in paths}
