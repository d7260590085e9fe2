"""Whose code a file is, from what installers leave on disk and from the command."""

import json

import pytest

from leakrepro.collect.ownership import local_packages, own_packages, users_files_in
from leakrepro.probe.program.distributions import Installed
from leakrepro.probe.program.owners import Folders, Owners
from leakrepro.probe.program.provider import providers

FOLDERS = Folders("/tool/leakrepro/", "/usr/lib/python3.11/")
SITE = "env/lib/python3.11/site-packages"
SCRIPT = "#!/env/bin/python\nimport sys\nfrom {} import main\nif __name__ == '__main__':\n    sys.exit(main())\n"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def install(folder, name, *files, **metadata):
    for file in files:
        write(folder / file, "pass\n")
    for file, text in {"RECORD": "".join(f"{file},,\n" for file in files), **metadata}.items():
        write(folder / f"{name}-1.0.dist-info" / file.replace("_json", ".json"), text)


@pytest.fixture
def disk(tmp_path):
    install(tmp_path / SITE, "acme_trainer", "acme/__init__.py", "acme/__main__.py", "acme/cli.py", "acme_extra.py")
    install(tmp_path / SITE, "corp_shop", "corp/shop/__init__.py", "corp/shop/api.py")
    install(tmp_path / SITE, "corp_auth", "corp/auth/__init__.py")
    install(tmp_path / SITE, "torch", "torch/__init__.py")
    install(tmp_path / SITE, "old_tool", "old_tool/__init__.py", "../../../bin/old-tool")
    install(tmp_path / SITE, "service", "service/__init__.py")
    install(tmp_path / "job", "vendored", "vendored/__init__.py")
    install(tmp_path / "job/deps", "numpy", "numpy/__init__.py")
    write(tmp_path / "job/src/project.egg-info/top_level.txt", "project\n")
    for file in ("train.py", "service.py", "configs/net.py", "src/project/__init__.py"):
        write(tmp_path / "job" / file, "pass\n")
    commands = {"acme-train": "acme.cli", "uvicorn": "uvicorn.main", "torchrun": "torch.distributed.run"}
    for command, module in (commands | {"pytest": "pytest", "celery": "celery.__main__"}).items():
        write(tmp_path / "env/bin" / command, SCRIPT.format(module))
    return tmp_path


@pytest.mark.parametrize(
    ("file", "mine", "owner"),
    [
        ("job/train.py", [], "user"),
        ("job/src/project/__init__.py", [], "user"),
        ("job/vendored/__init__.py", [], "library"),
        ("job/deps/numpy/core/numeric.py", [], "framework"),
        ("env/bin/acme-train", [], "python"),
        (f"{SITE}/no_metadata/a.py", [], "library"),
        (f"{SITE}/no_metadata/a.py", ["no_metadata"], "user"),
        (f"{SITE}/acme/cli.py", [], "library"),
        *((f"{SITE}/acme_extra.py", [name], "user") for name in ("acme-trainer", "Acme.Trainer", "acme", "acme.cli")),
        (f"{SITE}/corp/shop/api.py", ["corp-shop"], "user"),
        (f"{SITE}/corp/auth/__init__.py", ["corp-shop"], "library"),
        (f"{SITE}/acme_other/a.py", ["acme"], "library"),
        (f"{SITE}/torch/__init__.py", ["torch"], "user"),
    ],
)
def test_a_file_is_a_librarys_if_a_distribution_that_is_not_named_installed_it(disk, file, mine, owner):
    assert Owners(FOLDERS, Installed(), mine).of(str(disk / file)) == owner


def own(disk, *commands):
    """The own packages of a process that runs the first command. Each of the others started the one before it."""
    processes = [(command.replace("BIN", f"{disk}/env/bin").split(), str(disk / "job")) for command in commands]
    installed = Installed()
    owners = Owners(FOLDERS, installed, providers(processes, installed, FOLDERS.leakrepro))
    return [package.name for package in own_packages(owners, [str(disk / SITE)])]


@pytest.mark.parametrize(
    ("command", "package"),
    [
        ("python BIN/acme-train --epochs 3", "acme-trainer"),
        ("python -u -W ignore -m acme fit", "acme-trainer"),
        ("python -Bmacme.cli", "acme-trainer"),
        ("python BIN/acme-train --config configs/net.py", "acme-trainer"),
        ("python BIN/acme-train configs/net.py", "acme-trainer"),
        ("python BIN/acme-train --out results.py data:latest", "acme-trainer"),
        ("python BIN/old-tool", "old-tool"),
        ("python BIN/uvicorn corp.shop.api:app --port 80", "corp-shop"),
        ("python BIN/celery -A corp.shop.api worker", "corp-shop"),
        ("python BIN/torchrun --nproc-per-node 2 -m acme.cli", "acme-trainer"),
        ("python -m cProfile -m acme", "acme-trainer"),
        ("python BIN/acme-train train.py", None),
        ("python BIN/acme-train service:app", None),
        ("python BIN/torchrun train.py -m acme", None),
        ("python BIN/pytest -m acme", None),
        ("python -m torch.distributed.run train.py", None),
        ("python train.py -m acme", None),
        ("python -m service", None),
        ("python -c pass -m acme", None),
        ("python", None),
    ],
)
def test_the_package_that_provides_the_command_is_the_users_unless_it_launches_their_code(disk, command, package):
    assert own(disk, command) == ([package] if package else [])


def test_a_worker_has_its_parents_package_but_not_that_of_whatever_started_the_job(disk):
    worker, acme = "python -c spawn_main", "python BIN/acme-train"
    assert own(disk, worker, acme) == ["acme-trainer"]
    assert own(disk, worker, "bash", acme) == []
    assert own(disk, worker, "python /tool/leakrepro/runner/linux/guardian.py", acme) == []


@pytest.mark.parametrize(
    ("url", "installer", "is_local"),
    [
        ("file:///home/project", "pip", True),
        ("file:///home/project-1.0.tar.gz", "uv", True),
        ("file:///wheels/project-1.0-py3-none-any.whl", "pip", False),
        ("file:///feedstock/work", "conda", False),
        ("https://example.org/project.zip", "pip", False),
        (None, "pip", False),
    ],
)
def test_a_package_is_local_if_it_was_installed_from_its_source_here(tmp_path, url, installer, is_local):
    install(tmp_path, "project", "project.py", direct_url_json=json.dumps({"url": url}), INSTALLER=f"{installer}\n")
    assert local_packages(Installed(), [str(tmp_path)]) == ["project"] * is_local


def test_a_traceback_has_the_users_files_and_not_a_librarys_cython(disk):
    users = [f"{disk}/job/train.py", f"{disk}/{SITE}/acme/cli.py"]
    others = [f"{disk}/job/deps/numpy/__init__.py", "scipy/spatial/_ckdtree.pyx", "<string>"]
    traceback = "".join(f'  File "{file}", line 6, in f\n' for file in users + others)
    assert users_files_in(traceback, Owners(FOLDERS, Installed(), ["acme"])) == users
