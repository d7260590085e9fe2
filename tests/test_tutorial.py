"""The tutorial's script leaks where the tutorial says, and the tutorial's fix works."""

import re
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.framework


def test_the_tutorial_names_the_leak_and_fixes_it(cli):
    tutorial = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    script = (ROOT / "examples" / "tutorial" / "train.py").read_text(encoding="utf-8")

    def watch(source, *options):
        cli.write("train.py", source)
        return cli.json("watch", "--memory-limit", "1GiB", "--steps", 300, *options, "--", sys.executable, "train.py")

    leak = watch(script, "--explain")
    found = leak["diagnosis"]
    assert (leak["verdict"]["label"], found["cause"], found["confirmed"]) == ("leak", "retained-graph", True)
    assert f"\nHolder     {found['holder']}\n" in tutorial
    assert f"\nLine       train.py:{found['line']}: {found['code']}\n" in tutorial

    [(old, new)] = re.findall(r"```diff\n-(.+\n)\+(.+\n)```", tutorial)
    assert script.count(old) == 1
    verdict = watch(script.replace(old, new))["verdict"]
    assert verdict["label"] == "stable", verdict["reason"]
