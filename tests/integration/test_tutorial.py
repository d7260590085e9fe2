"""The tutorial's script leaks where the tutorial says, its fix works, and the manual's links lead somewhere."""

import re
import runpy
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.sandbox import needs_sandbox

MANUAL = runpy.run_path(str(ROOT / "scripts" / "run_manual.py"))


def test_every_relative_link_resolves():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    assert [(page.name, link) for page in pages for link in MANUAL["broken_links"](page)] == []


def test_a_missing_page_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `run` command\n\n[a](#the-run-command) [b](page.md#other) [c](gone.md)\n")
    assert list(MANUAL["broken_links"](page)) == ["page.md#other", "gone.md"]


def test_a_page_gives_its_commands_with_their_status_and_mark(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```sh\n# A comment.\ntrue\n```\n\n"
        "<!-- skip: it needs a GPU -->\n```console\n$ false  # exits with 1\nits output\n```\n"
    )
    assert list(MANUAL["commands"](page)) == [
        (3, "true", 0, "", ""),
        (8, "false  # exits with 1", 1, "skip", "it needs a GPU"),
    ]


@pytest.mark.framework
@needs_sandbox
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

    fix = cli.json("fix", "--memory-limit", "1GiB", "--", sys.executable, "train.py")
    assert (fix["proven"], fix["before"]["outcome"]) == (True, "out-of-memory")
    changed = re.findall(r"^[-+] .+\n", (cli.folder / "fix.patch").read_text(), re.MULTILINE)
    for page in (tutorial, (ROOT / "README.md").read_text(encoding="utf-8")):
        assert f"PROVEN: {fix['proof']['change']}" in page
        assert len(changed) == 2
        assert "".join(changed) in page
    subprocess.run(["git", "apply", "fix.patch"], cwd=cli.folder, check=True)
    verdict = watch((cli.folder / "train.py").read_text())["verdict"]
    assert verdict["label"] == "stable", verdict["reason"]
