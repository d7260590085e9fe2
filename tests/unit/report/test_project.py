"""Which of a project's files are attached, where they go, and what is taken out of them."""

import json
import os
from datetime import datetime

import pytest

from leakrepro.errors import BadInputError
from leakrepro.record.model import CommandRun
from leakrepro.record.packages import OwnModule, OwnPackage
from leakrepro.redaction.review import Use
from leakrepro.report import build_attachment, save_attachment
from leakrepro.report.project.folder import fill_folder
from leakrepro.report.project.gather import gather_project
from leakrepro.units import MIB
from leakrepro.views.content.run import run_result
from tests.support import record_of

HYDRA = "import store\n@hydra.main(config_path='conf', config_name='config')\ndef main(cfg): pass\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (0, 0))


def run_of(folder, script, *arguments, modules=(), cwd=".", argv=None):
    record = record_of(live=[step * MIB for step in range(100)])
    path, cwd = folder / script, os.path.normpath(folder / cwd)
    argv = [*(argv or ["python", os.path.relpath(path, cwd)]), *arguments]
    record.scenario = None
    record.command = CommandRun(argv=argv, cwd=cwd, script=str(path), source=path.read_text())
    record.own_modules = [OwnModule(name=name, file=str(folder / file)) for name, file in dict(modules).items()]
    return record


def places(project):
    return [file.relative_path for file in project.files]


def attachment_of(record, **options):
    return build_attachment(run_result(record), with_project=True, **{"use": Use.REVIEWED, **options})


def test_only_the_configuration_that_is_named_is_attached(tmp_path):
    files = {"train.py": HYDRA, "store.py": "", "conf/config.yaml": "defaults:\n  - db: dev  # or prod\n"}
    files |= dict.fromkeys(["conf/db/dev.yaml", "conf/db/prod.yaml", "conf/net/big.yaml", "conf/net/tiny.yaml"], "a: 1")
    write(tmp_path, files | {"other/config.yaml": ""})
    project = gather_project(run_of(tmp_path, "train.py", "+net=big", modules={"store": "store.py"}))
    assert places(project) == ["conf/config.yaml", "conf/db/dev.yaml", "conf/net/big.yaml", "store.py", "train.py"]


@pytest.mark.parametrize(
    "name", ["customers.csv", "customers.json", "secrets.yaml", ".env", "conf/api_keys.json", ".kube/config"]
)
def test_data_and_files_of_secrets_are_named_but_not_attached(tmp_path, name):
    write(tmp_path, {"train.py": "import store", "store.py": "", name: "Ada Lovelace"})
    record = run_of(tmp_path, "train.py", f"--input={name}", modules={"store": "store.py"})
    files, notes, *_ = attachment_of(record)
    assert not [content for content in files.values() if b"Lovelace" in content]
    assert f"The program also names {name}." in " ".join(notes)


@pytest.mark.parametrize("arguments", [["--config", "run1.json"], ["--model-config=run1.json"], ["@run1.json"]])
def test_an_option_can_say_that_a_file_is_configuration(tmp_path, arguments):
    write(
        tmp_path,
        {"train.py": "A = 'again', 'token_classification'", "run1.json": "{}", "token_classification.yaml": ""},
    )
    (tmp_path / "again").symlink_to(tmp_path)
    project = gather_project(run_of(tmp_path, "train.py", *arguments))
    assert places(project) == ["run1.json", "token_classification.yaml", "train.py"]


def test_a_script_that_needs_nothing_has_no_project(tmp_path):
    write(tmp_path, {"train.py": "print('notes')", "notes.txt": "", "unused.yaml": ""})
    assert gather_project(run_of(tmp_path, "train.py")) is None


def test_files_outside_the_project_are_moved_in_and_their_arguments_follow(tmp_path):
    write(
        tmp_path,
        {"a/b/c/app/train.py": "pass", "a/b/c/shared/base.yaml": "", "etc/site.toml": "", "a/b/c/app/args": ""},
    )
    arguments = ["../shared/base.yaml", f"--site={tmp_path}/etc/site.toml", "@args"]
    project = gather_project(run_of(tmp_path, "a/b/c/app/train.py", *arguments, cwd="a/b/c/app"))
    site = next(place for place in places(project) if place.endswith("site.toml"))
    assert os.path.normpath(f"{project.relative_cwd}/../shared/base.yaml") in places(project)
    assert project.script_argv == ["../shared/base.yaml", f"--site={{project}}/{site}", "@args"]


def test_an_installed_package_brings_its_own_files_and_its_version(tmp_path):
    folder = "venv/lib/python3.11/site-packages"
    script = "#!/usr/bin/python\nimport sys\nfrom acme import main\nsys.exit(main())\n"
    write(tmp_path, {"venv/bin/acme": script, f"{folder}/acme/__init__.py": "A = 'words.txt', 'torch'"})
    write(tmp_path, {f"{folder}/acme/words.txt": "a b", f"{folder}/torch/words.txt": "a b"})
    record = run_of(tmp_path, "venv/bin/acme", "go", modules={"acme": f"{folder}/acme/__init__.py"}, argv=["acme"])
    record.own_packages = [OwnPackage(name="acme", version="2.0", folder=str(tmp_path / folder), modules=["acme"])]
    project = gather_project(record)
    assert places(project) == ["acme-2.0.dist-info/METADATA", "acme/__init__.py", "acme/words.txt", "bin/acme"]
    assert (project.relative_script, project.script_argv) == ("bin/acme", ["go"])


def test_an_output_is_left_out_and_a_later_edit_is_noted(tmp_path):
    write(tmp_path, {"train.py": "import store\nopen('results.yaml', 'w')", "store.py": "", "results.yaml": ""})
    record = run_of(tmp_path, "train.py", modules={"store": "store.py"})
    record.seconds, ended = 100, datetime.fromisoformat(record.created).timestamp()
    os.utime(tmp_path / "results.yaml", (0, ended - 5))
    os.utime(tmp_path / "store.py", (0, ended + 60))
    project = gather_project(record)
    assert (places(project), project.relative_changed) == (["store.py", "train.py"], ["store.py"])


def test_secrets_leave_the_attached_files_and_what_they_need_stays(tmp_path):
    settings = "password: admin\nentity: acme-labs\nsearch: pkg://acme.conf\nLoss/policy_loss: 1\n"
    files = {"train.py": HYDRA + "open('params.json')", "store.py": "admin = API_KEY = 'abcd1234efgh'\n"}
    write(tmp_path, files | {"conf/config.yaml": settings, "params.json": '{"secret": 123456, "rate": 0.5}'})
    record = run_of(tmp_path, "train.py", modules={"store": "store.py"})
    record.warnings = ["metrics['Loss/policy_loss'] grew."]
    files, _, replaced, kept, _ = attachment_of(record)
    assert files["project/conf/config.yaml"].decode() == settings.replace("admin", "REDACTED")
    assert json.loads(files["project/params.json"]) == {"secret": "REDACTED", "rate": 0.5}
    assert b"abcd1234" not in files["project/store.py"]
    assert ["store.py line 1"] in [entry.places for entry in replaced]
    assert ("acme-labs", ["conf/config.yaml"]) in [(entry.text, entry.places) for entry in kept]
    assert b"acme-labs" not in attachment_of(record, use=Use.UNREVIEWED).files["project/conf/config.yaml"]


def test_a_word_to_redact_leaves_the_names_of_files_too(tmp_path):
    write(tmp_path, {"train.py": "import falcon_store", "falcon_store.py": ""})
    record = run_of(tmp_path, "train.py", modules={"falcon_store": "falcon_store.py"})
    files = attachment_of(record, redact=["falcon"]).files
    assert files["project/train.py"] == b"import REDACTED_store"
    assert "project/REDACTED_store.py" in files
    assert not [name for name, content in files.items() if b"falcon" in content + name.encode()]


def test_a_module_with_relative_imports_is_run_by_its_name_if_its_files_are_not_here(tmp_path):
    write(tmp_path, {"acme/train.py": "from . import model"})
    record = run_of(tmp_path, "acme/train.py", argv=["python", "-m", "acme.train"])
    files, notes, *_ = attachment_of(record)
    assert b"runpy.run_module('acme.train'" in files["repro.py"]
    assert "it imports acme" in notes[0]


def test_a_report_never_replaces_a_real_folder_called_project(tmp_path):
    write(tmp_path, {"project/train.py": "import store", "project/store.py": "PASSWORD = 'abcd1234efgh'"})
    attachment = attachment_of(run_of(tmp_path, "project/train.py", modules={"store": "project/store.py"}))
    with pytest.raises(BadInputError, match="not an earlier report's"):
        save_attachment(attachment, tmp_path, force=True)
    assert "abcd1234efgh" in (tmp_path / "project/store.py").read_text()


def test_saving_again_removes_only_what_was_saved_and_writes_through_no_link(tmp_path):
    folder, data = tmp_path / "files", tmp_path / "data"
    write(data, {"rows.csv": "mine"})
    fill_folder(folder, {"old/a.py": b""})
    (folder / "data").symlink_to(data)
    (folder / "notes.txt").write_text("mine")
    fill_folder(folder, {"data/rows.csv": b"ours"})
    assert sorted(os.listdir(folder)) == [".leakrepro", "data", "notes.txt"]
    assert (data / "rows.csv").read_text() == "mine"
