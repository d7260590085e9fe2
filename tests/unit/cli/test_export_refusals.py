"""An `--export` that cannot work is refused."""

import sys

import pytest

from tests.support import DATA, unwrapped


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("heap.pb.gz", "is not FORMAT:PATH"),
        ("bmp:heap.bmp", "Formats: pprof"),
        ("pprof:train.py", "is not an earlier export, so it stays"),
        ("pprof:.", "is a folder"),
    ],
)
def test_a_bad_export_is_refused_before_the_command_runs(cli, value, words):
    path = cli.write("train.py", "open('ran', 'w')")
    assert words in unwrapped(cli("watch", "--export", value, "--", sys.executable, path, status=2).stderr)
    assert ((cli.folder / "ran").exists(), path.read_text()) == (False, "open('ran', 'w')")


def test_an_old_record_has_nothing_to_export(cli):
    result = cli("show", DATA / "format-1-watch.json", "--export", "pprof:heap.pb.gz", status=2)
    assert "has no allocations to export" in unwrapped(result.stderr)
