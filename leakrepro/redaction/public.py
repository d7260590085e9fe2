"""Make redacted copies of results, checks, baselines and scripts. Everything that is shared goes through here."""

import dataclasses
import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin

import msgspec

from leakrepro.record.fix import Proof, Tried
from leakrepro.record.gate import Checked
from leakrepro.record.inspection import Field, Inspection
from leakrepro.record.model import CommandRun, Record
from leakrepro.record.node import Node
from leakrepro.record.project import ProjectFile
from leakrepro.record.secrets import is_listed_variable
from leakrepro.redaction.review import Review, Use
from leakrepro.redaction.source import SourceRedactor
from leakrepro.redaction.text import Redactor

Value = TypeVar("Value")

CI_VARIABLES = ("CI", "GITHUB_ACTIONS", "JENKINS_URL", "TF_BUILD")

_OUTPUT_FIELDS = ("log_tail", "traceback", "ending", "detail", "uncaught", "compared", "not_compared", "then")
_ARGUMENT_FIELDS = ("argv", "script_argv", "command")
_VARIABLE_FIELDS = ("env", "environment")
_VERSION_FIELDS = ("versions", "version", "packages", "reported_versions", "before", "after")
# The keys of these fields are leakrepro's own words. The views look them up, so they are not redacted.
_PEAK_FIELDS = ("parts", "other", "details")
_FULL_LOG_TAIL = 8000  # bytes; a tail this long was cut, perhaps through a secret
_PLACES = {"log_tail": "log", "traceback": "traceback", "code": "quoted code", "knobs": "knobs"}
_PLACES |= dict.fromkeys(_ARGUMENT_FIELDS, "arguments") | dict.fromkeys(_VARIABLE_FIELDS, "variables")


@dataclasses.dataclass
class Public(Generic[Value]):
    value: Value
    review: Review


@dataclasses.dataclass
class Context:
    """The inputs of a value, other than runs. They tell which texts are private, and are not published themselves."""

    sources: Sequence[str] = ()  # The script's own source comes first.
    arguments: Sequence[str] = ()  # The script's arguments.


def make_public(value: Value, records: Sequence[Record], use: Use = Use.UNREVIEWED) -> Value:
    return make_public_with_review(value, records, use).value


def public_command(command: Sequence[str], records: Sequence[Record], use: Use) -> list[str]:
    return make_public(CommandRun(argv=list(command)), records, use).argv


def public_script(
    script: str, context: Context, records: Sequence[Record], files: Sequence[ProjectFile] = ()
) -> Public[tuple[str, list[ProjectFile]]]:
    """Redact a script that was made from others, and the files that go with it.

    The user reads them first, so text that only may be private stays.
    """
    value = CommandRun(argv=[], source=script), list(files)
    public = make_public_with_review(value, records, Use.REVIEWED, context=context, files=files)
    return Public((public.value[0].source, public.value[1]), public.review)


def public_check(checked: Checked) -> Checked:
    return make_public(checked, [checked.record] if checked.record else [])


def check_for_the_log(checked: Checked, public: Checked | None = None) -> Checked:
    """Return the check as it should be printed.

    Others read a CI job's log, so there this is the redacted copy. The paths of the check's files stay, so that they
    can be found.
    """
    if not is_unattended():
        return checked
    public = public or public_check(checked)
    result = msgspec.structs.replace(public.result, attachment=checked.result.attachment, runs=checked.result.runs)
    return public._replace(result=result)


def is_unattended() -> bool:
    """Return whether this is a CI job, where nobody reads an output before it is published."""
    return any(os.environ.get(name, "").lower() not in ("", "0", "false") for name in CI_VARIABLES)


def make_public_with_review(
    value: Value,
    records: Sequence[Record],
    use: Use = Use.UNREVIEWED,
    *,
    redact: Iterable[str] = (),
    keep: Iterable[str] = (),
    context: Context | None = None,
    files: Sequence[ProjectFile] = (),
) -> Public[Value]:
    """Redact every text in `value`, so that a field that is added later is safe too.

    `records` are the runs that the value was made from, and `files` are the project's files that are in it.
    """
    context = context or Context()
    workloads = [record.workload for record in records]
    folders = [workload.folder for workload in workloads]
    # A version can look like an address, and an account can be named after a library.
    public = [word for record in records for word in (*record.versions, *record.packages.values())]
    # A built-in scenario links to a public report.
    public += [workload.link or "" for workload in workloads if workload.is_builtin]
    copier = _Copier(
        Redactor(use, redact=redact, keep=[*keep, *public], folders=() if use is Use.COMPARED else folders)
    )
    # The sources come first: they tell which words are code, and what their lines become where a log quotes them.
    sources = dict.fromkeys(workload.source for workload in workloads)
    for source in (*sources, *context.sources, *(file.text for file in files if file.is_code)):
        copier.sources.study(source)
    for workload in workloads:
        if workload.is_command:
            for source in (workload.source, *(file.text for file in files if file.is_code)):
                copier.sources.study_arguments(source, workload.arguments)
    for source in context.sources[:1]:
        copier.sources.study_arguments(source, context.arguments)
    for source in (*sources, *context.sources):
        copier.sources.source(source)
    copier.copy(list(files), "")
    # This first copy is made only to learn the names and secrets.
    copier.copy(context.arguments, "argv")
    copier.copy([(record.command, record.scenario, record.settings) for record in records], "")
    copier.copy(value, "")
    review = copier.redactor.review = Review()
    return Public(copier.copy(value, ""), review)


class _Copier:
    """Makes a redacted copy of a value. The name of a text's field decides how that text is redacted."""

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self.sources = SourceRedactor(redactor)
        # Each command line as names and titles spell it, with its redacted form.
        self._command_lines: dict[str, str] = {}

    def copy(self, value: Any, field: str) -> Any:
        self.redactor.review.place = _PLACES.get(field, "record")
        if isinstance(value, str):
            return self._text(value, field)
        if isinstance(value, msgspec.Struct):
            return self._struct(value)
        if isinstance(value, dict):
            entries = {key: self._entry(key, item, field) for key, item in value.items()}
            # Unlisted variables are dropped. Those given with --env are still in the settings.
            listed = [key for key in entries if field != "environment" or is_listed_variable(key)]
            return {key if field in _PEAK_FIELDS else self.copy(key, ""): entries[key] for key in listed}
        if hasattr(value, "_fields"):
            return type(value)(*(self.copy(getattr(value, name), name) for name in value._fields))
        if isinstance(value, list | tuple):
            if field in _ARGUMENT_FIELDS and all(isinstance(item, str) for item in value):
                return type(value)(self._command(value))
            return type(value)(item if isinstance(item, int | float) else self.copy(item, field) for item in value)
        return value

    def _struct(self, struct: msgspec.Struct) -> msgspec.Struct:
        if isinstance(struct, Node):
            return msgspec.structs.replace(struct, host="", job="", master="")
        if isinstance(struct, Proof):  # A few lines of a file cannot be redacted, so a report makes the diff again.
            struct = msgspec.structs.replace(struct, diff="")
        if isinstance(struct, ProjectFile):
            return self._file(struct)
        changes = {
            field.name: self.copy(getattr(struct, field.name), field.name)
            for field in msgspec.structs.fields(struct)
            if not _is_fixed_word(field.type) and not field.name.endswith("sha256")
        }
        if hasattr(struct, "source_sha256") and changes.get("source") != getattr(struct, "source", None):
            # With the old hash, a guess at what was taken out could be checked.
            changes["source_sha256"] = hashlib.sha256(changes["source"].encode()).hexdigest()
        if isinstance(struct, Tried):
            changes["reason"] = self.sources.output(changes["reason"])  # It may quote what the program printed.
        if isinstance(struct, Inspection):
            changes["retired"] = {}  # Without their types, nothing tells which of these texts are private.
        if isinstance(struct, Field) and changes["path"] != struct.path:
            changes["name"] = ""  # It may be a key of the program's, which only its path shows to be one.
        return msgspec.structs.replace(struct, **changes)

    def _file(self, file: ProjectFile) -> ProjectFile:
        review, path = self.redactor.review, self._relative_path(file.relative_path)
        review.file, review.place = path, ""
        text = self.sources.source(file.text) if file.is_code else self.sources.settings(file.text)
        review.file = ""
        return ProjectFile(path, text, file.is_code)

    def _relative_path(self, path: str) -> str:
        """Each part changes as it does where the code names it, so that the code still finds the file."""
        redactor = self.redactor
        return "/".join(
            redactor.on_request(part) if part.removesuffix(".py") in redactor.code_names else redactor.name(part)
            for part in path.split("/")
        )

    def _entry(self, key: object, item: object, field: str) -> object:
        redactor = self.redactor
        if field == "differences" and isinstance(key, str) and isinstance(item, dict):
            clean = redactor.variable if key.startswith("$") else redactor.setting
            return {redactor.text(entry): clean(key.removeprefix("$"), value) for entry, value in item.items()}
        if not (isinstance(key, str) and isinstance(item, str)):
            return self.copy(item, field)
        if field == "arguments":
            return redactor.described_argument(item)
        if field in _VARIABLE_FIELDS:
            return redactor.variable(key, item)
        return redactor.name(item) if field in _VERSION_FIELDS else redactor.setting(key, item)

    def _command(self, arguments: Sequence[str]) -> list[str]:
        """Redact a command, and remember its joined line for other texts.

        Once the words are joined, nothing shows where a secret with a space in it ends.
        """
        public = self._arguments(arguments)
        if len(arguments) > 1 and public != list(arguments):
            self._command_lines[" ".join(" ".join(arguments).split())] = " ".join(" ".join(public).split())
            self._command_lines.setdefault(shlex.join(arguments), shlex.join(public))
        return public

    def _arguments(self, arguments: Sequence[str]) -> list[str]:
        if len(arguments) > 2 and re.fullmatch(r"python[\d.]* -c", f"{os.path.basename(arguments[0])} {arguments[1]}"):
            launch, rest = map(self.redactor.arguments, (arguments[:2], arguments[3:]))
            return [*launch, self.sources.source(arguments[2]), *rest]
        return self.redactor.arguments(arguments)

    def _text(self, text: str, field: str) -> str:
        if field == "source":
            return self.sources.source(text)
        if field.startswith("relative_"):
            return self._relative_path(text)
        if field == "code":
            return self.sources.line(text)
        if field in _VERSION_FIELDS:
            return self.redactor.name(text)
        if field == "log_tail" and len(text.encode()) >= _FULL_LOG_TAIL:
            text = "".join(text.splitlines(keepends=True)[1:])
        for line in sorted(self._command_lines, key=len, reverse=True):
            text = text.replace(line, self._command_lines[line])
        return self.sources.output(text) if field in _OUTPUT_FIELDS else self.redactor.finding(text)


def _is_fixed_word(annotation: object) -> bool:
    return any(get_origin(option) is Literal for option in (annotation, *get_args(annotation)))
