"""`leakrepro new --from`: a plain script becomes a scenario that does the same work."""

import ast
import textwrap

import pytest

from leakrepro.catalog.conversion import scenario_from
from leakrepro.catalog.metadata import read_metadata
from tests.support import unwrapped
from tests.support.workloads import MINIMIZED

# Each sets `out`.
SCRIPTS = {
    "range": "out = []\nfor i in range(25):\n    if i % 2:\n        continue\n    out.append(i)\nout.append('end')",
    "range with a start": "out = []\nfor i in range(3, 50, 2): out.append(i)",
    "unpacking": "out = []\nfor é, (a, b) in enumerate(\n    ['ab', 'cd'],  # pairs: two\n): out.append((é, b))",
    "bare tuple": "out = []\nfor x in 1, 2:\n    out.append(x)\nelse:\n    out.append('all')",
    "while": "out = [0]\nwhile len(out) < 5 or out[-1] < 9:\n    out.append(len(out))",
    "while true": "out = []\nwhile True:\n\tout.append(1)\n\tif len(out) == 7:\n\t\tbreak",
    "function reads a global": "def f():\n    return rate\nout = []\nfor rate in range(30):\n    out.append(f())",
    "function sets a global": "def f():\n    global out\n    out += 1\nout = 0\nfor _ in range(30):\n    f()",
    "set before a definition": "out = 1\nimport math\nfor _ in range(30):\n    out += math.pi",
    "defined in the loop": (
        "import functools\nout = 0\nfor _ in range(30):\n    @functools.lru_cache()\n"
        "    def f():\n        global out\n        out += 1\n    f()"
    ),
    "strings": 'out = """a\n  b"""\nfor i in range(20):\n    out += f"""\n{i}\n    c"""',
    "with": "import io\nwith io.StringIO() as f:\n  for i in range(20):\n    f.write('x')\n  out = f.getvalue()",
    "main guard": 'import os\nif __name__ == "__main__":\n  out = """\n  a"""\n  for _ in range(20):\n    out += "b"',
    "two loops": "out = []\nfor i in range(300):\n    out.append(i)\nfor i in range(20):\n    out.pop()",
    "docstring": '"""About."""\nout = []\nfor i in range(20):\n    out.append(__doc__)',
}


class CountingProbe:
    def __init__(self, total):
        self.total, self.begun = total, 0

    def steps(self):
        for step in range(self.total):
            self.begun += 1
            yield step


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_the_scenario_computes_what_the_script_does(script):
    script += "\nresults.append(out)"
    plain, converted = {"__name__": "__main__", "results": []}, {"__name__": "mine", "results": []}
    exec(script, plain)
    source = scenario_from(script, "mine").source
    exec(compile(ast.parse(source, feature_version=(3, 7)), "mine.py", "exec"), converted)
    assert converted["results"] == []
    probe = CountingProbe(read_metadata(source)[1].steps)
    converted["run"](probe)
    assert converted["results"] == plain["results"]
    assert probe.begun > 1


@pytest.mark.parametrize(("loop", "steps"), [("range(70)", 70), ("range(1, 71)", 70), ("range(3)", 20), ("data", 200)])
def test_the_steps_are_the_loops_own_if_there_are_enough(loop, steps):
    assert read_metadata(scenario_from(f"for x in {loop}:\n    pass", "mine").source)[1].steps == steps


def test_metadata_that_the_script_has_is_kept():
    script = textwrap.dedent(MINIMIZED).replace("# ///\nimport", '# [tool.leakrepro]\n# title = "Own"\n# ///\nimport')
    assert read_metadata(scenario_from(script, "mine").source) == read_metadata(script)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("def main():\n    for _ in range(9): pass\nmain()", "no `for` or `while` loop outside its functions"),
        ("def run(): pass\nfor _ in range(9): run()", "uses the name `run`"),
        ("for probe in range(9): pass", "uses the name `probe`"),
        ("while x: pass\nelse: pass", "line 1 has an `else`"),
        ("for _ in range(9): pass\nfrom os import *", "not valid inside a function (import *"),
        ("for _ in range(9): pass\n# /// script\n# ///", "Move the block to the top"),
        ("# /// script\nfor _ in range(9): pass", "block is not closed"),
        ("for _ in", "small.py is not valid Python"),
        (None, "Cannot read small.py"),
    ],
)
def test_a_script_that_cannot_be_converted_is_refused(cli, script, words):
    if script:
        cli.write("small.py", script)
    assert words in unwrapped(cli("new", "mine", "--from", "small.py", status=2).stderr)
    assert not (cli.folder / "mine.py").exists()
