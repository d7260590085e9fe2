"""What repro.py and test_leak.py have, and say, when the project's files are attached beside them."""

from pathlib import PurePosixPath

from leakrepro.record.model import Record
from leakrepro.record.project import Project
from leakrepro.report import launcher
from leakrepro.report.embedding import embed
from leakrepro.report.project.gather import FOLDER
from leakrepro.report.steps import HOOKS
from leakrepro.units import listed, plural


def launcher_source(project: Project, record: Record, counting: str) -> str:
    """Return the source of `_run_project()`."""
    program = launcher.Program(
        cwd=project.relative_cwd,
        import_folders=project.relative_import_folders,
        arguments=project.script_argv,
        script=project.relative_script,
        module=project.module,
        loop=_loop(project, record) if counting == "loop" else None,
        stepping_library=HOOKS.get(counting, ()),
    )
    defaults = launcher.Program._field_defaults
    fields = [f"    {name}={value!r}," for name, value in program._asdict().items() if defaults.get(name, ...) != value]
    lines = ["program = Program(", *fields, ")", "run_project(program, meter, attached, is_test)"]
    return embed(launcher, "_run_project(meter, attached, is_test)", "\n".join(lines))


def _loop(project: Project, record: Record) -> tuple[str, int, str] | None:
    """The loop's file is given from its import folder, which is how the path of an installed copy ends too."""
    file = next((file for file in project.files if file.relative_path == project.relative_loop_file), None)
    if file is None:
        return None
    line = int((record.step_site or "").rpartition(":")[2])
    text = "".join(file.text.split("\n")[line - 1 : line]).strip()
    return min(_from_import_folders(project, file.relative_path), key=len, default=file.relative_path), line, text


def _from_import_folders(project: Project, place: str) -> list[str]:
    path = PurePosixPath(place)
    return [str(path.relative_to(folder)) for folder in project.relative_import_folders if path.is_relative_to(folder)]


def attached_names(project: Project) -> set[str]:
    """The top-level modules that the attached files provide."""
    code = (file.relative_path for file in project.files if file.relative_path.endswith(".py"))
    paths = (path for place in code for path in _from_import_folders(project, place))
    return {path.partition("/")[0].removesuffix(".py") for path in paths}


def project_caveats(project: Project, private: Project) -> list[str]:
    code = sum(file.is_code for file in project.files)
    others = [file.relative_path for file in project.files if not (file.is_code or ".dist-info/" in file.relative_path)]
    named = f", and {plural(len(others), 'file')} that the program names: {listed(others)}" if others else ""
    caveats = [f"The folder {FOLDER} has the project's own code that the run imported ({plural(code, 'file')}){named}."]
    if project.relative_missing:
        caveats.append(
            f"The program also names {listed(project.relative_missing)}. Data, compiled modules and files of secrets "
            f"are never attached. If it reads one, put that or a stand-in at the same path in {FOLDER}."
        )
    if project.relative_changed:
        caveats.append(f"These were edited after the run, and may not leak now: {listed(project.relative_changed)}.")
    pairs = zip(private.files, project.files, strict=True)
    if redacted := [after.relative_path for before, after in pairs if before != after]:
        caveats.append(f"Private text was replaced in {listed(redacted)}, so repro.py may need the real values.")
    return [*caveats, "Other files are not attached. What repro.py writes by an absolute path is really written."]
