"""A scenario on the reporter's own Python and releases."""

import pytest

from leakrepro.units import MIB
from tests.support import old_python


@pytest.mark.network
@pytest.mark.framework
@pytest.mark.skipif(old_python() is None, reason="needs Python 3.7, on the PATH or in pyenv")
def test_keras_eager_leaks_as_reported_on_python_3_7(cli):
    record = cli.json("run", "keras-eager", "--as-reported", "--steps", 40, "--memory-limit", "3GiB")
    assert record["versions"]["python"].startswith("3.7.")
    # An index that still has the reporter's beta gives that.
    built = record["built_environment"]
    assert record["versions"]["tensorflow"] == ("1.14.0" if built["nearest"] else "2.0.0-beta1")
    assert built["packages"]["protobuf"].startswith("3."), "a later one fails at import"
    assert record["verdict"]["label"] == "leak"
    assert record["verdict"]["bytes_per_step"] > 5 * MIB
