"""Make a record public, and search the outputs for secrets."""

import io
import platform
import zipfile

from leakrepro.experiments.judging import make_record
from leakrepro.record.model import CommandRun
from leakrepro.redaction.public import make_public_with_review
from leakrepro.redaction.review import Use
from tests.support import measurement_of

# Put together here, so that no scanner takes them for real ones.
HUB_TOKEN = "hf" + "_" + "aB3d" * 8


def public(record, **options):
    return make_public_with_review(record, [record], Use.REVIEWED, **options).value


def watched(*argv, **changes):
    return make_record(measurement_of(live=[1, 2, 3], **changes), CommandRun(argv=list(argv)))


def assert_absent(words, files):
    archive = zipfile.ZipFile(io.BytesIO(files["report.zip"]))
    for name, content in [*files.items(), *((name, archive.read(name)) for name in archive.namelist())]:
        assert [word for word in words if word.lower().encode() in content.lower()] == [], name


# All are made up. These are put together here, so that no scanner takes them for real ones.
HEX, OTHER_HEX = "9e8d7c6b5a" * 4, "1f2e3d4c5b" * 4


def everything_in(folder):
    """The names and contents of its files, also those in archives."""
    found = []
    for path in folder.rglob("*"):
        found.append(str(path.relative_to(folder)).encode())
        if path.is_file():
            found.append(path.read_bytes())
        if path.suffix == ".zip":
            archive = zipfile.ZipFile(io.BytesIO(found[-1]))
            found += map(archive.read, archive.namelist())
    return b"\n".join(found).decode(errors="replace").lower()


def use_known_account(monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "lab-box.example.org")
    for name, value in {"HOME": "/srv/people/wombat", "USER": "wombat", "LOGNAME": "wombat"}.items():
        monkeypatch.setenv(name, value)
