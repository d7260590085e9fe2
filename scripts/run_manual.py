"""Run the commands of the README and the manual as they are written, and check their links.

Each page runs from top to bottom in one shell, in its own fresh clone of HEAD. What runs is each line of an `sh`
block, each `$` line of a `console` block, and each `python` block that has an import, as a program. A command must exit
with 0, unless it ends in a comment such as `# exits with 1`. An HTML comment just above a block changes when it runs:

    <!-- install -->         it installs packages, so it does not run with --current-environment
    <!-- slow: REASON -->    it runs only with --slow
    <!-- skip: REASON -->    it never runs
"""

import argparse
import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).resolve().parent.parent
MEMORY_KIB = 8 * 1024**2  # of data, for each process; a limit on address space would stop the frameworks from loading
TIMEOUT_SECONDS = 3600  # for one command


class Command(NamedTuple):
    line: int
    text: str
    status: int
    mark: str  # "install", "slow", "skip" or nothing
    reason: str


def default_pages(root: Path) -> list[Path]:
    pages = [root / "README.md", root / "CONTRIBUTING.md", *sorted(root.glob("docs/*.md"))]
    return [page for page in pages if page.exists()]


def parse(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    """The names that GitHub gives to the page's headings."""
    tokens = parse(page)
    headings = (tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> Iterator[str]:
    for token in parse(page):
        for child in token.children or []:
            link = urlsplit(str(child.attrGet("href") or child.attrGet("src") or ""))
            if link.scheme or not (link.path or link.fragment):
                continue
            target = page.parent / link.path if link.path else page
            if not target.exists() or (link.fragment and link.fragment not in anchors(target)):
                yield link.geturl()


def commands(page: Path) -> Iterator[Command]:
    tokens = parse(page)
    for index, block in enumerate(tokens):
        if block.type != "fence" or block.map is None:
            continue
        above = tokens[index - 1].content if index and tokens[index - 1].type == "html_block" else ""
        marked = re.match(r"<!-- (install|slow|skip)\b:? *(.*?) *-->", above, re.DOTALL)
        mark, reason = (marked[1], marked[2] or "it installs packages") if marked else ("", "")
        start = block.map[0] + 2
        if block.info == "python" and re.search(r"^(import|from) ", block.content, re.MULTILINE):
            # From a file, because leakrepro reads the source of what it measures.
            program = f'printf %s {shlex.quote(block.content)} >"$TMPDIR/block.py" && python "$TMPDIR/block.py"'
            yield Command(start, f"# a Python block\n{program}", 0, mark, reason)
        elif block.info in ("sh", "console"):
            prompt = r"\$ " if block.info == "console" else ""
            for found in re.finditer(rf"^{prompt}([^#\s](?:.*\\\n)*.*)", block.content, re.MULTILINE):
                status = re.search(r"#.*\bexits with (\d+)", found[1])
                line = start + block.content.count("\n", 0, found.start())
                yield Command(line, found[1], int(status[1]) if status else 0, mark, reason)


def clone(folder: Path) -> Path:
    subprocess.run(["git", "-c", "advice.detachedHead=false", "clone", "--quiet", ROOT, folder], check=True)
    return folder


def install(source: Path, folder: Path) -> Path:
    """Install the clone in a new virtual environment, as the README says, and return the folder of its programs."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin" / "pip", "install", "--quiet", "."], cwd=source, check=True)
    return folder / "bin"


def run_page(name: Path, folder: Path, programs: Path, options: argparse.Namespace) -> int:
    """Run one page's commands in `folder`, which is new, and return how many failed."""
    checkout, log = clone(folder / "clone"), folder / "output"
    (folder / "tmp").mkdir()
    environment = os.environ | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "LEAKREPRO_HOME": str(folder / "home"),
        "TMPDIR": str(folder / "tmp"),
    }
    skipped = {"skip": True, "slow": not options.slow, "install": options.current_environment}
    failures = 0
    with subprocess.Popen(
        ["bash", "-c", f"ulimit -d {MEMORY_KIB} && exec bash"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=checkout,
        env=environment,
        text=True,
        start_new_session=True,
    ) as shell:
        assert shell.stdin is not None
        assert shell.stdout is not None
        try:
            for command in commands(checkout / name):
                title = f"{name}:{command.line}  {command.text.splitlines()[0]}"
                if skipped.get(command.mark):
                    print(f"skipped          {title}  ({command.reason})", flush=True)
                    continue
                start, offset = time.monotonic(), log.stat().st_size if log.exists() else 0
                # eval, so that a syntax error is a failure and does not end the shell.
                line = f"eval {shlex.quote(command.text)} </dev/null >>{shlex.quote(str(log))} 2>&1; echo $?"
                print(line, file=shell.stdin, flush=True)
                is_done = select.select([shell.stdout], [], [], TIMEOUT_SECONDS)[0]
                status = shell.stdout.readline().strip() if is_done else ""
                is_right = status == str(command.status)
                print(f"{'ok' if is_right else 'FAILED':7}{time.monotonic() - start:6.1f} s  {title}", flush=True)
                if options.verbose or not is_right:
                    print(log.read_bytes()[offset:].decode(errors="replace"), flush=True)
                if not is_right:
                    failures += 1
                    print(f"Expected exit status {command.status}, and got {status or 'none'}.", flush=True)
                if not status:
                    break
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # the shell, and whatever the page left running
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, help="default: README.md, CONTRIBUTING.md and docs/*.md")
    parser.add_argument("--current-environment", action="store_true", help="use this Python, and install nothing")
    parser.add_argument("--slow", action="store_true", help="also run the blocks that are marked as slow")
    parser.add_argument("--verbose", action="store_true", help="print the output of every command")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="manual-") as temporary:
        work = Path(temporary)
        source = clone(work / "source")
        names = [page.resolve().relative_to(ROOT) for page in options.pages]
        names = names or [page.relative_to(source) for page in default_pages(source)]
        if missing := [str(name) for name in names if not (source / name).is_file()]:
            parser.error(f"not committed: {', '.join(missing)}")
        broken = [f"FAILED link in {name}: {link}" for name in names for link in broken_links(source / name)]
        print("\n".join(broken) or "All links resolve.", flush=True)
        programs = Path(sys.executable).parent if options.current_environment else install(source, work / "venv")
        failures = len(broken)
        for number, name in enumerate(names):
            failures += run_page(name, work / str(number), programs, options)
    print(f"{failures} failed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
