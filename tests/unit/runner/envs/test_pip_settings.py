"""How pip's settings, dates and requirements are read."""

import pytest

from leakrepro.cli.options import parse_date
from leakrepro.errors import BadInputError
from leakrepro.runner.envs.indexes import pip_settings
from leakrepro.runner.envs.requirements import combine, without_credentials
from tests.support.package_index import assert_no_secret


def test_broken_pip_settings_are_named_but_not_quoted(cli, index, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", str(cli.write("pip.conf", f"index-url = {index.url}")))
    with pytest.raises(BadInputError, match=r"pip\.conf cannot be read") as caught:
        pip_settings()
    assert_no_secret(str(caught.value))


@pytest.mark.parametrize("text", ["01/02/2020", "2020-13-01", "yesterday", "2999-01-01", ""])
def test_a_date_is_never_guessed(text):
    with pytest.raises(BadInputError, match="--as-of"):
        parse_date(text)


def test_later_requirements_replace_earlier_ones():
    assert combine(["JAX[cuda]>=1", "tensorflow", "a"], ["jax==2", "tensorflow-cpu==2", "b>1", "b<3"]) == [
        "jax[cuda]==2", "tensorflow-cpu==2", "a", "b>1", "b<3",
    ]  # fmt: skip
    assert without_credentials("a @ git+https://me:pw@example.org/a@fix?key=k") == "a @ git+https://example.org/a@fix"
