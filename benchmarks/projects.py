"""Plant a leak in a callback of an installed public project, and try watch, report and minimize on it.

Each project is installed by pip in an environment of its own, under FOLDER. The scripts that come out are run in a
copy of that environment from which the project has been uninstalled.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from support import LEAKREPRO, ROOT

LIMIT = "--memory-limit=4GiB"


class Project(NamedTuple):
    requirements: str  # the project comes first
    command: str
    file: str
    constructor: str  # the callback's class, whose constructor gets `start`
    method: str  # the method of that class that gets `leak` as its first statement
    start: str
    leak: str
    data: str = ""  # the text of data.csv, which is never attached, and so is put in the working folder


PROJECTS = {
    "pykeen": Project(  # click
        "pykeen==1.11.1",
        "pykeen train transe --dataset nations --number-epochs 400 --embedding-dim 500 --silent",
        "pykeen/training/callbacks.py",
        "OptimizerTrainingCallback",
        "post_batch",
        "self.trajectory = []",
        "self.trajectory.append([weight.detach().clone() for weight in self.model.parameters()])",
    ),
    "rl_zoo3": Project(  # argparse
        "rl_zoo3==2.9.2 requests scipy seaborn tensorboard",
        "rl_zoo3 train --algo a2c --env CartPole-v1 -n 60000 --eval-freq -1 -tb boards "
        "-params callback:'rl_zoo3.callbacks.RawStatisticsCallback'",
        "rl_zoo3/callbacks.py",
        "RawStatisticsCallback",
        "_on_step",
        "self.policies = []",
        "self.policies.append(self.model.policy.parameters_to_vector())",
    ),
    "sheeprl": Project(  # Hydra
        "sheeprl==0.8.4",
        "sheeprl exp=a2c env=gym env.id=CartPole-v1 env.capture_video=False env.sync_env=True algo.total_steps=30000 "
        "algo.dense_units=256 checkpoint.every=100 algo.run_test=False",
        "sheeprl/utils/callback.py",
        "CheckpointCallback",
        "on_checkpoint_coupled",
        "self.saved = {}",
        'self.saved[ckpt_path] = {name: value.clone() for name, value in state["agent"].items()}',
    ),
    "chemprop": Project(  # argparse and Lightning
        "chemprop==2.3.1",
        "chemprop train -i data.csv -t regression --epochs 30 --message-hidden-dim 50 --no-cache",
        "chemprop/models/model.py",
        "MPNN",
        "training_step",
        "self.batches = []",
        "self.batches.append(batch)",
        "smiles,size\n" + "".join(f"{'C' * (row % 20 + 1)}O{'C' * (row // 20)},{row}\n" for row in range(400)),
    ),
}


def run(*command, cwd=None, check=True):
    variables = os.environ | {
        "PYTHONPATH": str(ROOT) if command[:3] == tuple(LEAKREPRO) else "",
        "OMP_NUM_THREADS": "1",
    }
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=variables, capture_output=True, text=True)
    if check and result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout[-200:]}{result.stderr[-4000:]}")
    return result


def install(name, project, folder):
    """Return the two environments' folders of commands."""
    present, absent = folder / name, folder / f"{name}-absent"
    if not present.exists():
        run(sys.executable, "-m", "venv", present)
    if not absent.exists():
        run(present / "bin/python", "-m", "pip", "install", *project.requirements.split())
        shutil.copytree(present, absent, symlinks=True, copy_function=os.link)
        run(absent / "bin/python", "-m", "pip", "uninstall", "-y", name)
    return present / "bin", absent / "bin"


def plant(project, commands):
    """Return the file and the line of the leak."""
    import libcst as cst

    class Planter(cst.CSTTransformer):
        def visit_ClassDef(self, node):
            return node.name.value == project.constructor

        def leave_FunctionDef(self, original, node):
            is_method = any(original is member for member in owner.body.body)
            code = {"__init__": project.start, project.method: project.leak}.get(node.name.value)
            if not (is_method and code):
                return node
            body = list(node.body.body)
            body.insert(len(body) if code == project.start else bool(node.get_docstring()), cst.parse_statement(code))
            return node.with_changes(body=node.body.with_changes(body=body))

    [path] = commands.parent.glob(f"lib/python*/site-packages/{project.file}")
    if project.leak not in path.read_text():
        module = cst.parse_module(path.read_text())
        [owner] = [
            node for node in module.body if isinstance(node, cst.ClassDef) and node.name.value == project.constructor
        ]
        path.write_text(module.visit(Planter()).code)
    return str(path), path.read_text().partition(project.leak)[0].count("\n") + 1


def leakrepro(command, *arguments, cwd):
    began = time.monotonic()
    result = json.loads(run(*LEAKREPRO, command, "--json", *arguments, cwd=cwd).stdout)
    return result, f"{time.monotonic() - began:.0f} s"


def try_project(name, folder, stages):
    project, work = PROJECTS[name], folder / f"{name}-work"
    present, absent = install(name, project, folder)
    planted = plant(project, present)
    program, *arguments = project.command.split()
    command = [present / program, *arguments]
    os.environ["LEAKREPRO_HOME"] = str(work / "state")
    for stage in stages:
        shutil.rmtree(work / stage, ignore_errors=True)
        (work / stage).mkdir(parents=True)
        if project.data:
            (work / stage / "data.csv").write_text(project.data)
    if "watch" in stages:
        record, took = leakrepro("watch", "--explain", LIMIT, "--out=record.json", "--", *command, cwd=work / "watch")
        found = record["diagnosis"]
        is_planted = (found["file"], found["line"]) == planted
        print(f"{name} watch: {record['verdict']['label']}, {found['holder']}, planted line: {is_planted} ({took})")
    if "report" in stages:
        _, took = leakrepro("report", work / "watch/record.json", "--out=.", cwd=work / "report")
        files = sum(path.is_file() for path in (work / "report/project").rglob("*"))
        output = run(absent / "python", "repro.py", cwd=work / "report", check=False)
        result = re.search("^Result: .*", output.stdout, re.MULTILINE)
        print(
            f"{name} report: {files} files ({took}). {result and result[0]} {output.stderr[-999:] * output.returncode}"
        )
    if "minimize" in stages:
        out = work / "minimize/out/small.py"
        small, took = leakrepro("minimize", LIMIT, f"--out={out}", "--", *command, cwd=work / "minimize")
        again, _ = leakrepro("watch", "--explain", LIMIT, "--", absent / "python", out.name, cwd=out.parent)
        print(
            f"{name} minimize: {small['lines_before']} to {small['lines_after']} lines, {len(small['files'])} files "
            f"({took}). Run afresh: {again['verdict']['label']}, at {again['diagnosis']['code']}"
        )


def main():
    stages = ["watch", "report", "minimize"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--projects", nargs="+", choices=PROJECTS, default=list(PROJECTS))
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages)
    options = parser.parse_args()
    for name in options.projects:
        try_project(name, options.folder.absolute(), options.stages)


if __name__ == "__main__":
    main()
