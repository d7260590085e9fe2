"""Gather what a watched program needs of its project, from the disk as it is now."""

import os
from datetime import datetime
from pathlib import Path

from leakrepro.record.model import Record
from leakrepro.record.project import Project, ProjectFile
from leakrepro.record.start import path_in, start_of
from leakrepro.report.project.contents import listed_in, metadata_files, read_files, small_text
from leakrepro.report.project.folder import files_folder_of
from leakrepro.report.project.layout import Layout
from leakrepro.report.project.naming import named_files

FOLDER = "project"  # in the attachment
PLACEHOLDER = "{project}"  # In an argument, this stands for the folder's full path.


def gather_project(record: Record) -> Project | None:
    """Return None if the script needs no other file, or its files are not on this machine."""
    workload = record.workload
    start = start_of(workload) if workload.is_command and workload.source else None
    if start is None or not (os.path.isabs(workload.folder) and os.path.isabs(workload.script or "")):
        return None
    layout, script = Layout(record), Path(workload.script or "")
    modules, unread = read_files(layout.modules.values(), layout)
    if unread and not modules:
        return None
    code = {path: file.text for path, file in modules.items()} | {script: workload.source}
    ended = datetime.fromisoformat(record.created).timestamp() + 1  # The record's time is rounded down.
    # What was written while the program ran is its output.
    named = named_files(layout, code, start.arguments)
    named = [path for path in named if not ended - record.seconds < path.stat().st_mtime < ended]
    others, missing = read_files([*named, *unread], layout)
    files = modules | others | _from_minimize(script)
    files.pop(script, None)
    if not files:
        return None
    files = {path: ProjectFile(layout.place(path) or "", file.text, file.is_code) for path, file in files.items()}
    changed = [file.relative_path for path, file in files.items() if path.stat().st_mtime > ended]
    is_command = script.parent not in layout.import_folders or script.suffix != ".py"
    place = layout.place(script) if start.kind == "module" or not is_command else None
    files[script] = ProjectFile(place or f"bin/{script.name}", workload.source, is_code=True)
    by_place = {file.relative_path: file for file in (*metadata_files(record, layout, files.values()), *files.values())}
    return Project(
        files=sorted(by_place.values(), key=lambda file: file.relative_path),
        relative_cwd=layout.relative_cwd,
        relative_import_folders=layout.relative_import_folders,
        relative_script="" if start.kind == "module" else files[script].relative_path,
        module=start.name if start.kind == "module" else "",
        script_argv=[_moved(argument, layout) for argument in start.arguments],
        relative_missing=[layout.place(path) or path.name for path in missing if path not in files],
        relative_changed=changed,
        relative_loop_file=_loop_file(record, files),
    )


def _from_minimize(script: Path) -> dict[Path, ProjectFile]:
    """`minimize` has measured what its script reads. Data that the user has added since is never attached."""
    listed = (path for path in listed_in(files_folder_of(script)) if path.resolve() == path)
    texts = {path: small_text(path) for path in listed}
    return {path: ProjectFile("", text, path.suffix == ".py") for path, text in texts.items() if text is not None}


def _moved(argument: str, layout: Layout) -> str:
    """Point an argument at the file's new place, if it would not lead there as it is."""
    given = path_in(argument, layout.cwd)
    if given is None or (place := layout.place(given[1])) is None:
        return argument
    prefix, _ = given
    still_leads_there = os.path.normpath(os.path.join(layout.relative_cwd, argument.removeprefix(prefix))) == place
    return argument if still_leads_there else f"{prefix}{PLACEHOLDER}/{place}"


def _loop_file(record: Record, files: dict[Path, ProjectFile]) -> str:
    """A record has only the name of the loop's file, so it is the one of that name with a loop at that line."""
    name, _, line = (record.step_site or "").rpartition(":")
    for path, file in files.items() if record.step_source == "loop" and line.isdigit() else ():
        text = "".join(file.text.split("\n")[int(line) - 1 : int(line)])
        if path.name == name and text.lstrip().startswith(("for ", "async for ", "while ", "while(")):
            return file.relative_path
    return ""
