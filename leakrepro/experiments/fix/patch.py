"""Write the patch of a change, and work out what a patch from elsewhere would change."""

import io
import os
import re
import subprocess
import tempfile
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from leakrepro.errors import BadInputError
from leakrepro.experiments.fix.diffs import REMAKE, FileDiff, read_diffs
from leakrepro.source.patches import unified_diff


def make_patch(files: Mapping[Path, bytes], cwd: Path) -> tuple[bytes, Path]:
    """Return the diff from what is on disk to these contents, and the folder in which `git apply` takes it."""
    contents = {path.resolve(): content for path, content in files.items()}  # Git does not write through a link.
    folder = cwd.resolve()
    is_here = all(path.is_relative_to(folder) for path in contents)
    if not is_here:
        folder = Path(os.path.commonpath([path.parent for path in contents]))
    # Below a repository's root, git reads a plain diff's names from the current folder. But if one starts like that
    # folder's own path, as in app/app/train.py, git takes it to be from the root. Its own header leaves no doubt.
    root = _project_root(folder)
    below = folder.relative_to(root)
    names = [side / path.relative_to(folder) for path in contents for side in (Path(), Path("a"), Path("b"))]
    from_root = folder != root and any(name.is_relative_to(below) for name in names)
    diffs = [
        unified_diff(path.relative_to(root if from_root else folder), _read(path), content, with_header=from_root)
        for path, content in sorted(contents.items())
    ]
    return b"".join(diffs), cwd if is_here else folder


def _project_root(folder: Path) -> Path:
    """The root of the repository that the folder is in, or else the folder itself."""
    return next((above for above in (folder, *folder.parents) if os.path.exists(above / ".git")), folder)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}. Check that the patch should change it.") from error


def apply_patch(patch: Path, cwd: Path) -> dict[Path, bytes]:
    """Return the content that the patch would give each file. The user's own files are only read."""
    diffs = read_diffs(patch)
    failures = []
    for paths in _placements(patch, diffs, cwd.resolve()):
        contents: dict[Path, bytes] = {}
        try:
            for path, diff in zip(paths, diffs, strict=True):  # A series of commits may change one file twice.
                contents[path] = _patched(patch, diff, path, contents[path] if path in contents else _read(path))
        except BadInputError as error:
            failures.append(error)
            continue
        if changed := {path: content for path, content in contents.items() if content != _read(path)}:
            return changed
        raise BadInputError(f"{patch} leaves every file as it is. {REMAKE}")
    raise failures[0]


def _placements(patch: Path, diffs: Sequence[FileDiff], cwd: Path) -> list[list[Path]]:
    """List the ways to find a file for each diff, since a patch does not say in which folder it was made."""
    root = _project_root(cwd)
    ways = []
    for strip in (1,) if all(diff.has_prefixes for diff in diffs) else (0, 1):
        # Nothing shows where a new file belongs, unless its name starts with the way from a folder above to here.
        names = [diff.names(strip)[0] for diff in diffs]
        leading_here = [above for above in cwd.parents if all((above / name).is_relative_to(cwd) for name in names)]
        for folder in (*leading_here, cwd) if all(diff.is_new for diff in diffs) else (cwd, *cwd.parents):
            ways.append(list(_files_in(folder, diffs, strip)))
    whole = [paths for paths in ways if len(paths) == len(diffs)]
    if inside := [paths for paths in whole if all(path.is_relative_to(root) for path in paths)]:
        return [list(paths) for paths in dict.fromkeys(map(tuple, inside))]
    if whole:
        outside = next(path for path in whole[0] if not path.is_relative_to(root))
        raise BadInputError(
            f"{patch} changes {outside}, which is outside the project in {root}. "
            "Take that file out of the patch, or run leakrepro from a folder that holds it."
        )
    missing = diffs[max(map(len, ways))]
    raise BadInputError(
        f"{patch} changes {missing.names(int(missing.has_prefixes))[0]}, and there is no such file in {cwd} or above "
        "it. Run leakrepro from the folder where the patch was made."
    )


def _files_in(folder: Path, diffs: Sequence[FileDiff], strip: int) -> Iterator[Path]:
    """Yield each diff's file, up to the first that is missing."""
    known = set()
    for diff in diffs:
        paths = (Path(os.path.realpath(folder / name)) for name in diff.names(strip))
        path = next((path for path in paths if diff.is_new or path in known or os.path.isfile(path)), None)
        if path is None:
            return
        known.add(path)
        yield path


def _patched(patch: Path, diff: FileDiff, path: Path, content: bytes | None) -> bytes:
    applied = BadInputError(f"{patch} is already applied to {path}. Undo it with `git apply -R`, and try again.")
    if diff.is_new:
        added = _apply(diff.plain_hunks, b"", "--unidiff-zero") if diff.hunks else b""
        if added is not None and content == added:
            raise applied
        if added is not None and not content:
            return added
    elif content is not None:
        # Git ties a hunk with no context on one side to that end of the file. People often just leave the context out.
        strict = [] if re.search(rb"^ ", diff.hunks, re.MULTILINE) else ["--unidiff-zero"]
        if (result := _apply_in_any_encoding(diff, content, *strict)) is not None:
            return result
        if _apply_in_any_encoding(diff, content, "--reverse", *strict) is not None:
            raise applied
        if (result := _apply_in_any_encoding(diff, content, "--unidiff-zero")) is not None:
            return result
    cause = "it adds that file, which exists" if diff.is_new else "the file does not have the lines that it expects"
    raise BadInputError(f"{patch} does not apply to {path}: {cause}. {REMAKE}")


def _apply_in_any_encoding(diff: FileDiff, content: bytes, *options: str) -> bytes | None:
    """Try the exact bytes. Then try both as plain text, since shells and editors change newlines and encodings."""
    if (result := _apply(diff.hunks, content, *options)) is not None:
        return result
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
        result = _apply(diff.plain_hunks, content.decode(encoding).replace("\r\n", "\n").encode(), *options)
        newline = "\r\n" if b"\r\n" in content else "\n"
        return None if result is None else result.decode().replace("\n", newline).encode(encoding)
    except (SyntaxError, UnicodeError):
        return None


def _apply(hunks: bytes, content: bytes, *options: str) -> bytes | None:
    with tempfile.TemporaryDirectory(prefix="leakrepro-") as folder:
        copy = Path(folder, "file")
        copy.write_bytes(content)
        # No repository or setting of the user's may take part. Git would skip the end of a hunk that is miscounted.
        variables = {"GIT_CEILING_DIRECTORIES": str(Path(folder).resolve().parent), "GIT_CONFIG_NOSYSTEM": "1"}
        try:
            done = subprocess.run(
                ["git", "apply", "--recount", *options],
                input=b"--- a/file\n+++ b/file\n" + hunks,
                cwd=folder,
                env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ} | variables,
                capture_output=True,
                check=False,
            )
        except FileNotFoundError as error:
            raise BadInputError("--try needs git, which is not on the PATH. Install git.") from error
        return None if done.returncode else copy.read_bytes()
