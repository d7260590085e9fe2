"""A script does the same after `minimize` has inlined or bundled it."""

import ast
import subprocess
import sys
import textwrap

import pytest

from leakrepro.experiments.altered.target import find_target
from leakrepro.experiments.minimize.edits import proposals
from leakrepro.experiments.minimize.reducer import with_leak_at
from leakrepro.experiments.minimize.script.bundle import bundle
from leakrepro.experiments.minimize.trees.editing import edited, source_of
from leakrepro.experiments.minimize.trees.tidy import normalised, tidied
from leakrepro.source.syntax import all_statements


def find(tree, start):
    return next(statement for statement in all_statements(tree) if ast.unparse(statement).startswith(start))


def tree_of(source, leak=None):
    tree = ast.parse(textwrap.dedent(source))
    return normalised(with_leak_at(tree, leak and find(tree, leak)))


def output_of(folder, *arguments):
    return subprocess.run([sys.executable, "-B", *arguments], cwd=folder, capture_output=True, check=True).stdout


def test_inlining_keeps_what_a_script_does_where_names_clash(tmp_path):
    source = """
        def scale(x, by=3):
            y = x * by
            return y + 1
        y = 10
        x = scale(y)
        print(x, y)
    """
    tree = tree_of(source)
    [proposal] = proposals.inlinings(tree)
    inlined = source_of(tidied(edited(tree, proposal.edit)))
    assert "def" not in inlined
    assert output_of(tmp_path, "-c", inlined) == b"31 10\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_a_bundle_does_what_its_modules_and_arguments_did(cli, encoding):
    cli.write("app/__init__.py", "")
    cli.write("app/sizes.py", "WIDTH = 3\ndef area(): return WIDTH ** 2\nif __name__ == '__main__': print('no')\n")
    cli.write("app/model.py", "from .sizes import area as inner\nWIDTH = 5\ndef area(): return inner() + WIDTH\n")
    script = "import sys\nimport app.sizes\nfrom app import model as m\nWIDTH = 'é'\n"
    script += "print(ascii(WIDTH), app.sizes.WIDTH, m.area(), sys.argv[1:])\n"
    script = "# coding: latin-1\n" * (encoding == "latin-1") + script
    (cli.folder / "train.py").write_bytes(script.replace("\n", "\r\n").encode(encoding))

    modules = {"app": "app/__init__.py", "app.sizes": "app/sizes.py", "app.model": "app/model.py"}
    target = find_target(["python", "train.py", "--rate", "2"], cli.folder)
    whole = bundle(target, {name: cli.folder / path for name, path in modules.items()})
    alone = cli.write("elsewhere/small.py", source_of(normalised(whole.tree)))
    assert output_of(alone.parent, alone) == output_of(cli.folder, "train.py", "--rate", "2")
    assert sorted(whole.modules) == ["app", "app.model", "app.sizes"]
