"""A real run's attachment has nothing private in it."""

import re

import pytest

from tests.support.privacy import HUB_TOKEN, assert_absent, use_known_account


@pytest.fixture(autouse=True)
def _known_account(monkeypatch):
    use_known_account(monkeypatch)


def test_a_real_crash_that_prints_everything_gives_nothing_away(cli):
    home = cli.folder / "den"
    script = cli.write(
        "den/project/train.py",
        f"""
        import getpass, os, platform
        HUB = "{HUB_TOKEN}"  # from quokka's account
        def run(probe, *, api_key: str = "", data: str = ""):
            print(dict(os.environ), os.environ["CLIENT"], os.environ["SERVICE_TOKEN"], os.environ["TICKET"])
            for step in probe.steps():
                if step == 5:
                    raise OSError(f"{{getpass.getuser()}} on {{platform.node()}}: {{api_key}} {{HUB}} {{data}}")
        """,
    )
    env = {"HOME": str(home), "USER": "quokka", "LOGNAME": "quokka", "CLIENT": "big-customer"}
    env |= {"SERVICE_TOKEN": "plainwords", "TF_VAR_region": "far-away-7"}
    knobs = ["--api-key=opensesame", f"--data={home}/corpus", "--env=TICKET=case-4711"]
    cli("run", script, *knobs, "--memory-limit=512MiB", "--out=run.json", env=env, status=3)
    cli("report", "run.json", "--out=out", env=env)

    private = [str(home), "quokka", HUB_TOKEN, "opensesame", "plainwords", "big-customer", "case-4711", "far-away-7"]
    saved = (cli.folder / "run.json").read_text()
    assert [word for word in private if word not in saved] == ["plainwords"]  # a secret variable is not even saved
    files = {path.name: path.read_bytes() for path in (cli.folder / "out").iterdir()}
    assert_absent([*private, "TF_VAR_region"], files)
    assert re.search(rb"OSError: USER on \w+: REDACTED REDACTED ~/corpus", files["report.md"])
    assert b'File "./train.py", line 7' in files["report.md"]
    assert "OSError" in cli("show", "out/record.json").stderr + cli("show", "out/record.json").stdout
