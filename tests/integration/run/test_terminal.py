"""`run` on a real terminal."""

import re

from tests.support.terminal import on_a_terminal

COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:3|9)\d[;m]")


def test_a_terminal_gets_a_live_curve_and_colour_unless_no_color(cli):
    cli.write("slow.py", "import time\ndef run(probe):\n    for _ in probe.steps():\n        time.sleep(0.1)\n")
    screen = on_a_terminal(cli, "run", "slow.py", "--steps", 25)
    assert len(set(re.findall(r"step (\d+)/25", screen))) >= 2
    assert "━" in screen
    assert COLOUR.search(screen)
    plain = on_a_terminal(cli, "run", "slow.py", "--steps", 10, env={"NO_COLOR": "1"})
    assert "STABLE" in plain
    assert not COLOUR.search(plain)
