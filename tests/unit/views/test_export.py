import pytest
from msgspec.structs import replace

from leakrepro.errors import BadInputError
from leakrepro.record.allocations import AllocationStack, Frame
from leakrepro.record.model import CommandRun
from leakrepro.units import MIB
from leakrepro.views.content.run import run_result
from leakrepro.views.export import FORMATS, parse_exports
from leakrepro.views.export.base import LiveFormat
from tests.support import record_of

SECRET = "Madeup7Value"


def result():
    stack = AllocationStack(frames=[Frame(file="a.py", line=1, function="f", owner="user")], peak_bytes=MIB)
    command = CommandRun(argv=["python", "a.py", "--password", SECRET])
    return run_result(replace(record_of(command, live=[MIB] * 20), allocations=[stack]))


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "tensorboard"])
def test_each_format_replaces_its_own_file_and_no_other(tmp_path, name):
    path = tmp_path / "export"
    for _ in range(2):
        [export] = parse_exports(None, [f"{name}:{path}"])
        assert str(path) in export.save(result())
    is_private = path.stat().st_mode & 0o077 == 0
    assert is_private or SECRET.encode() not in path.read_bytes()
    assert is_private or isinstance(FORMATS[name], LiveFormat) or FORMATS[name].is_shared

    path.write_bytes(b"\x89PNG\r\n\x1a\n<svg>run,notes\n")
    with pytest.raises(BadInputError, match="is not an earlier export"):
        parse_exports(None, [f"{name}:{path}"])
