"""Bad input to `watch` is refused."""

import pytest


@pytest.mark.parametrize("options", [["--rerun", "--", "true"], ["--explain", "--pid", "1"]])
def test_refuses_options_that_do_not_go_together(cli, options):
    assert "Error" in cli("watch", *options, status=2).stderr
