"""The index copes with scripts that are very long or very deeply nested."""

import time

import pytest

from leakrepro.source.files import Source
from leakrepro.source.keepers import has_limit, keepers_of
from leakrepro.source.program import Call, Program
from leakrepro.source.uses import Seen, use_of

FILLS = "rows = []\nfor path in paths:\n    rows.append(read(path))\n"

# Each is repeated, with its number for `n`.
LONG = {
    "variables": "v{n} = np.add(v{before}, a.b)\n",
    "functions": "def f{n}(a):\n    return a.b\nf{n}(rows)\n",
    "methods": "class C{n}:\n    def forward(self): self.net.forward()\n",
    "entries": "for row in rows:\n    e{n} = row\n",
}
DEEP = {
    "elif": "if a: pass\n" + "elif b: pass\n" * 700,
    "methods": "x = rows" + ".copy()" * 700 + "\n",
    "calls": "".join(f"def f{n}(a): f{n + 1}(a)\n" for n in range(1000)) + "f0(1)\n",
}


def ask_everything(code):
    source = Source(FILLS + code)
    for line in range(1, len(source.lines)):
        source.index.loop_at(line)
        source.index.function_at(line)
        source.mentions.is_in_return(line)
        source.mentions.calls([f"f{line}"])
    source.mentions.inputs_of(len(source.lines) - 1)
    program, stack = Program({"train.py": source.tree}), [Call(("train.py", 3))]
    [keeper] = keepers_of(program, stack)
    assert not has_limit(program, keeper)
    return use_of(program, keeper, stack, Seen(ever=[("train.py", 3)]))


@pytest.mark.parametrize("shape", LONG)
def test_the_time_grows_with_the_length_and_not_with_its_square(shape):
    def seconds_for(count):
        code = "".join(LONG[shape].format(n=n, before=n - 1) for n in range(count))
        began = time.process_time()
        ask_everything(code)
        return time.process_time() - began

    # Ten times the length would take a hundred times as long, if any look-up were quadratic.
    assert seconds_for(2000) < 40 * seconds_for(200)


@pytest.mark.parametrize("shape", DEEP)
def test_code_after_something_very_deep_is_still_read(shape):
    assert ask_everything(DEEP[shape] + "model.fit(rows)\n").feeds_work
