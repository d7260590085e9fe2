"""The `memray` extra installs a release that `attach` accepts."""

import tomli

from leakrepro.runner.attach.injection import OLDEST_MEMRAY
from tests.support import ROOT


def test_the_extra_asks_for_the_release_that_attach_needs():
    extras = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras["memray"] == [f"memray>={OLDEST_MEMRAY}"]
