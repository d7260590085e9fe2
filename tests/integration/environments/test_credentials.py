"""Releases are listed with the credentials that uv would use, and those go to their own index only."""

import subprocess

import pytest
from uv import find_uv_bin

from leakrepro.runner.envs.releases import list_releases
from leakrepro.runner.envs.uv import UnreachableError
from tests.support.package_index import PASSWORD, assert_no_secret, serving_index

SCENARIO = """
    # /// script
    # dependencies = ["tinynet"]
    # ///
    import tinynet

    def run(probe):
        kept = []
        for _ in probe.steps():
            kept.append(b"x" * (tinynet.KIB << 10))
"""


def address_of(index):
    return index.url.replace(f"someone:{PASSWORD}@", "")


def table(name, url, prefix="", default=True):
    return f'[[{prefix}index]]\nname = "{name}"\nurl = "{url}"\ndefault = {str(default).lower()}\n'


@pytest.fixture
def private(cli, index, monkeypatch):
    """An index whose address has no password. The only settings that uv can find are those of the test."""
    index.publish("tinynet", "1.0", "2020-02-01", code="KIB = 0")
    index.publish("tinynet", "2.0", "2021-02-01", code="KIB = 512")
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.setenv("PIP_INDEX_URL", address_of(index))
    for name in ("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "UV_CREDENTIALS_DIR"):
        monkeypatch.setenv(name, str(cli.folder / name))
    cli.write("XDG_CONFIG_DIRS/uv/uv.toml", "")
    monkeypatch.setenv("UV_INDEX_OUR_LAB_2_USERNAME", "someone")
    monkeypatch.setenv("UV_INDEX_OUR_LAB_2_PASSWORD", PASSWORD)
    (cli.folder / "work").mkdir()
    monkeypatch.chdir(cli.folder / "work")
    return index


def versions():
    return [str(release.version) for release in list_releases("tinynet")]


@pytest.mark.parametrize(
    "place",
    ["pyproject.toml", "work/uv.toml", "XDG_CONFIG_HOME/uv/uv.toml", "XDG_CONFIG_DIRS/uv/uv.toml", "named.toml", None],
)
def test_a_named_index_gets_its_variables_wherever_it_is_named(cli, private, monkeypatch, place):
    if place is None:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"our-lab.2={address_of(private)}/")
    else:
        cli.write(place, table("our-lab.2", address_of(private), "tool.uv." if place == "pyproject.toml" else ""))
    if place == "named.toml":
        monkeypatch.setenv("UV_CONFIG_FILE", str(cli.folder / place))
    assert versions() == ["1.0", "2.0"]


def test_a_login_that_uv_has_stored_is_used(cli, private):
    login = [find_uv_bin(), "auth", "login", address_of(private), "--username", "someone", "--password", PASSWORD]
    cli.write("uv.toml", table("other", address_of(private)))
    subprocess.run(login, check=True, capture_output=True)
    assert versions() == ["1.0", "2.0"]


def test_a_wrong_password_is_refused_and_not_shown(cli, private, monkeypatch):
    cli.write("uv.toml", table("our-lab.2", address_of(private)))
    monkeypatch.setenv("UV_INDEX_OUR_LAB_2_PASSWORD", f"{PASSWORD}\n\N{SNOWMAN}")
    with pytest.raises(UnreachableError) as caught:
        versions()
    assert "401" in caught.value.detail
    assert_no_secret(str(caught.value), caught.value.detail)


@pytest.mark.parametrize("how", ["extra index", "overridden name", "redirect"])
def test_no_other_server_gets_the_password(cli, private, monkeypatch, how):
    with serving_index(cli.folder, monkeypatch) as other:
        monkeypatch.delenv("UV_NO_CONFIG")
        cli.write("uv.toml", table("our-lab.2", address_of(private)))
        if how == "redirect":
            private.moved_to = f"{address_of(other)}/tinynet/"
        else:
            monkeypatch.setenv("UV_INDEX", address_of(other))
        if how == "overridden name":
            cli.write("XDG_CONFIG_HOME/uv/uv.toml", table("our-lab.2", address_of(other), default=False))
        with pytest.raises(UnreachableError):
            versions()
    assert set(other.authorizations) == {None}


def test_bisect_goes_through_a_named_index_and_keeps_no_credential(cli, private):
    cli.write("uv.toml", table("our-lab.2", address_of(private)))
    done = cli(
        "bisect", cli.write("toy.py", SCENARIO), "--package", "tinynet", "--from", "1.0", "--steps", 60, "--json"
    )
    assert "2.0" in done.stdout
    saved = [path.read_text() for path in cli.folder.rglob("*.json") if "uv-cache" not in path.parts]
    assert_no_secret(done.stdout, done.stderr, *saved)
