"""The patches that `fix` writes and takes, with real git."""

import codecs
import re
import subprocess

import pytest

from leakrepro.errors import BadInputError
from leakrepro.experiments.fix.patch import apply_patch, make_patch

OLD = b"import torch\n\nkept = []\nfor step in range(9):\n    loss = work()\n    kept.append(loss)\n\nprint(kept)\n"
NEW = OLD.replace(b"(loss)", b"(loss.item())")
SAVED = {
    "plain.py": lambda text: text,
    "crlf.py": lambda text: text.replace(b"\n", b"\r\n"),
    "bom.py": lambda text: codecs.BOM_UTF8 + text[text.index(b"for") :],
    "latin.py": lambda text: b"# coding: latin-1\n" + text.replace(b"work()", b"work()  # caf\xe9\x85\x0c"),
    "no_newline.py": lambda text: text.rstrip().replace(b"\n", b"\r\n"),
    "my models/entraîner 训练.py": lambda text: text,
    'odd\t"name".py': lambda text: text,
}


def run(folder, *command):
    return subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True, check=True).stdout


def write(files):
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


@pytest.fixture
def app(tmp_path):
    """A subfolder of a repository, with train.py committed."""
    folder = tmp_path / "repo" / "app"
    write({folder / "train.py": OLD})
    git(folder.parent, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Start")
    return folder


@pytest.fixture
def take(tmp_path, app):
    def take(patch, cwd=app):
        (tmp_path / "mine.patch").write_bytes(patch)
        return apply_patch(tmp_path / "mine.patch", cwd)

    return take


def diff_of(app, content=NEW, *options):
    before = (app / "train.py").read_bytes()
    write({app / "train.py": content})
    patch = git(app, "diff", *options)
    write({app / "train.py": before})
    return patch


@pytest.mark.parametrize(
    ("place", "inner"), [("plain", ""), ("repo", ""), ("repo/app", ""), ("repo/app", "app"), ("repo/a", "")]
)
def test_git_and_try_take_a_patch_however_the_files_are_saved(tmp_path, take, place, inner):
    cwd = tmp_path / place
    write({cwd / inner / name: save(OLD) for name, save in SAVED.items()} | {cwd / inner / "empty.txt": b""})
    files = {cwd / inner / name: save(NEW) for name, save in SAVED.items()}
    files |= {cwd / inner / "new folder" / "requirements.txt": b"numpy>=2\n", cwd / inner / "empty.txt": b"x\n"}
    patch, folder = make_patch(files, cwd)
    assert folder == cwd
    assert take(patch, cwd) == files
    git(folder, "apply", str(tmp_path / "mine.patch"))
    assert {path: path.read_bytes() for path in files} == files


def test_a_file_behind_a_link_is_patched_where_it_is(tmp_path, app):
    write({app.parent / "lib" / "util.py": OLD})
    (app / "lib").symlink_to(app.parent / "lib")
    patch, folder = make_patch({app / "lib" / "util.py": NEW, app / "train.py": NEW}, app)
    assert folder == app.parent
    (tmp_path / "fix.patch").write_bytes(patch)
    git(folder, "apply", str(tmp_path / "fix.patch"))
    assert (app / "lib" / "util.py").read_bytes() == (app / "train.py").read_bytes() == NEW


def test_a_change_of_nothing_is_an_empty_patch(app):
    assert make_patch({}, app) == make_patch({app / "train.py": OLD}, app) == (b"", app)


@pytest.mark.parametrize("options", [[], ["--relative"], ["--no-prefix"], ["--relative", "--no-prefix"], ["-U0"]])
def test_try_takes_git_diff_and_changes_no_file(app, take, options):
    patch = diff_of(app, NEW, *options)
    assert take(patch) == take(patch.replace(b"\n", b"\r\n")) == {app / "train.py": NEW}
    assert not git(app, "status", "--porcelain")


REWRITES = {
    "counts too low": lambda patch: re.sub(rb"@@ .* @@", b"@@ -3,2 +3,2 @@", patch),
    "counts too high": lambda patch: re.sub(rb"@@ .* @@", b"@@ -40,17 +40,19 @@", patch),
    "no context after": lambda patch: patch[: patch.index(b"item())") + 7],
    "spaces trimmed": lambda patch: re.sub(rb" +\n", b"\n", patch) + b"\n\n",
    "in a reply": lambda patch: b"Try this:\n\n```diff\n" + patch + b"```\n\n- It keeps a number.\n",
    "PowerShell": lambda patch: patch.decode().replace("\n", "\r\n").encode("utf-16"),
    "Notepad": lambda patch: codecs.BOM_UTF8 + patch[patch.index(b"---") :].replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)
@pytest.mark.parametrize("saved", ["plain.py", "crlf.py"])
def test_try_takes_a_patch_as_it_was_typed_or_saved(app, take, rewrite, saved):
    patch = rewrite(diff_of(app))
    write({app / "train.py": SAVED[saved](OLD)})
    assert take(patch) == {app / "train.py": SAVED[saved](NEW)}


def test_try_takes_diff_of_two_files_or_folders(tmp_path, app, take):
    write({app / "better.py": NEW, tmp_path / "copy" / "train.py": NEW})
    for words in (["train.py", "better.py"], [app / "train.py", tmp_path / "copy/train.py"], [".", tmp_path / "copy"]):
        assert take(run(app, "diff", "-u", *words)) == {app / "train.py": NEW}
    write({app / "train.py.orig": OLD, app / "train.py": NEW})
    patch = run(app, "diff", "-u", "train.py.orig", "train.py")
    write({app / "train.py": OLD})
    assert take(patch) == {app / "train.py": NEW}


def test_try_takes_a_series_of_commits_with_new_files(app, take):
    first = {app / "train.py": NEW, app / "util" / "__init__.py": b"", app / "util" / "mëan.py": b"x = 1\n"}
    second = {app / "train.py": NEW + b"done()\n", app / "util" / "mëan.py": b"x = 2\n"}
    for files in (first, second):
        write(files)
        git(app, "add", ".")
        git(app, "commit", "-m", "Keep less\n\n- one\n- two")
    patch = git(app, "format-patch", "--stdout", "-2")
    git(app, "reset", "--hard", "HEAD~2")
    assert take(patch) == first | second


@pytest.mark.parametrize("options", [[], ["--relative"]])
def test_a_new_file_alone_goes_where_it_was_made(app, take, options):
    write({app / "requirements.txt": b"numpy\n"})
    git(app, "add", ".")
    patch = git(app, "diff", "--cached", *options)
    git(app, "reset", "--hard")
    assert take(patch) == {app / "requirements.txt": b"numpy\n"}


def test_try_names_what_is_wrong_with_a_patch(tmp_path, app, take, monkeypatch):
    patch = diff_of(app)
    write({tmp_path / "other.py": OLD})
    refused = {
        b"\n": "is empty",
        NEW: "has no unified diff",
        patch.replace(b"kept = []", b"kept = {}"): "does not apply",
        patch.replace(b"train.py", b"gone.py"): "no such file",
        patch.replace(b"app/train.py", b"../other.py"): "outside the project",
        b"--- /dev/null\n+++ b/../../new.py\n@@ -0,0 +1 @@\n+x\n": "outside the project",
        patch.replace(b" for step", b"for step"): "damaged hunk",
        patch.replace(b"(loss.item())", b"(loss)"): "leaves every file as it is",
    }
    git(app, "mv", "train.py", "main.py")
    refused[git(app, "diff", "--cached")] = "renames"
    refused[git(app, "diff", "--cached", "--no-renames")] = "deletes"
    git(app, "reset", "--hard")
    for content, cause in refused.items():
        with pytest.raises(BadInputError, match=cause):
            take(content)
    write({app / "train.py": NEW})
    with pytest.raises(BadInputError, match="already applied"):
        take(patch)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BadInputError, match="Install git"):
        take(patch)
