"""The files of the user's project that go with a script. They are read from the disk, and are in no record."""

from msgspec import Struct


class ProjectFile(Struct):
    relative_path: str  # in the folder that has the files
    text: str
    is_code: bool = False  # It is Python.


class Project(Struct, kw_only=True):
    """A program in one folder, with how to start it. Redaction knows each of these fields by its name."""

    files: list[ProjectFile]
    relative_cwd: str
    relative_import_folders: list[str]
    relative_script: str  # empty if it is started as a module
    module: str
    script_argv: list[str]
    relative_missing: list[str]  # what the program names, but is data, is too large, or may hold only secrets
    relative_changed: list[str]  # those of `files` that were edited after the run
    relative_loop_file: str  # the file with the loop whose passes were the steps, if it is among `files`
