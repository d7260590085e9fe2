"""Bad input to `check` is refused before anything runs."""

import pytest

from tests.support.checks import HEALTHY, configure


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--baseline", "typo.json"], "There is no baseline typo.json"),
        (["--baseline", "toy.py", "--update-baseline"], "toy.py is not a baseline"),
        (["--junit", "toy.py"], "toy.py exists and is not a JUnit report"),
        (["--out", "toy.py/inside"], "Give --out a writable folder"),
        (["--max-peak", "4"], "--max-peak: '4' has no unit"),
        (["--expect", "any"], "could not fail"),
        (["--config", "absent.toml"], "Cannot read absent.toml"),
        (["--catalog", "--expect", "leak"], "--catalog runs each variant as it is declared"),
    ],
)
def test_bad_usage_is_refused_before_any_run(cli, arguments, message):
    configure(cli, ok=HEALTHY)
    before = (cli.folder / "toy.py").read_text()
    assert message in cli("check", *arguments, status=2).stderr
    assert not (cli.folder / "state").exists()
    assert (cli.folder / "toy.py").read_text() == before
