"""Bad input to `watch` is refused."""

import pytest


@pytest.mark.parametrize(
    ("options", "words"), [(["--rerun", "--", "true"], "Add --explain"), (["--explain", "--pid", "1"], "only observes")]
)
def test_refuses_options_that_do_not_go_together(cli, options, words):
    message = cli("watch", *options, status=2).stderr
    assert "Error" in message
    assert words in message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "Give either a command"),
        ("--pid 1 -- true", "Give either a command"),
        ("--pid 99999999", "no process 99999999"),
        ("--pid 1 --steps 5", "only observes"),
    ],
)
def test_bad_usage(cli, arguments, words):
    assert words in cli("watch", *arguments.split(), status=2).stderr
