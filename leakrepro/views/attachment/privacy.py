"""A copy of any result that can be published."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from leakrepro.record.model import Record
from leakrepro.record.secrets import is_listed_variable
from leakrepro.views.attachment.redaction.review import Review
from leakrepro.views.attachment.redaction.source import SourceRedactor
from leakrepro.views.attachment.redaction.text import Redactor

Value = TypeVar("Value")

_OUTPUT_FIELDS = ("log_tail", "traceback", "ending", "detail", "uncaught")
_ARGUMENT_FIELDS = ("argv", "script_argv", "command")
_VARIABLE_FIELDS = ("env", "environment")
_VERSION_FIELDS = ("versions", "version", "packages", "reported_versions", "before", "after")
_PEAK_FIELDS = ("parts", "other", "details")  # whose keys are our own words, which the views look up
_FULL_LOG_TAIL = 8000  # bytes; a tail this long was cut, perhaps through a secret
_PLACES = {"log_tail": "log", "traceback": "traceback", "code": "quoted code", "knobs": "knobs"}
_PLACES |= dict.fromkeys(_ARGUMENT_FIELDS, "arguments") | dict.fromkeys(_VARIABLE_FIELDS, "variables")


def make_public(value: Value, records: Sequence[Record], redact: Iterable[str] = (), keep: Iterable[str] = ()) -> Value:
    return make_public_with_review(value, records, redact, keep)[0]


def make_public_with_review(
    value: Value, records: Sequence[Record], redact: Iterable[str] = (), keep: Iterable[str] = ()
) -> tuple[Value, Review]:
    """Every text in `value` is redacted, so a field that is added later is too. `records` are the runs in it."""
    folders = [os.path.dirname(record.scenario.path or "") for record in records if record.scenario]
    folders += [record.command.cwd for record in records if record.command]
    # A version can look like an address, and an account can be named after a library.
    public = [word for record in records for word in (*record.versions, *record.packages.values())]
    copier = _Copier(Redactor(redact=redact, keep=[*keep, *public], folders=folders))
    # The sources come first: they tell which words are code, and what their lines become where a log quotes them.
    sources = dict.fromkeys(workload.source for record in records if (workload := record.scenario or record.command))
    for source in sources:
        copier.sources.source(source)
    copier.copy(value, "")  # to learn the names and secrets
    review = copier.redactor.review = Review()
    for source in sources:
        copier.sources.source(source)
    copy: Value = copier.copy(value, "")
    return copy, review


class _Copier:
    """The name of its field decides how a text is redacted."""

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self.sources = SourceRedactor(redactor)

    def copy(self, value: Any, field: str) -> Any:
        self.redactor.review.place = _PLACES.get(field, "record")
        if isinstance(value, str):
            return self._text(value, field)
        if isinstance(value, msgspec.Struct):
            return self._struct(value)
        if isinstance(value, dict):
            entries = {key: self._entry(key, item, field) for key, item in value.items()}
            # Those given with --env are in the settings too.
            listed = [key for key in entries if field != "environment" or is_listed_variable(key)]
            return {key if field in _PEAK_FIELDS else self.copy(key, ""): entries[key] for key in listed}
        if hasattr(value, "_fields"):
            return type(value)(*(self.copy(getattr(value, name), name) for name in value._fields))
        if isinstance(value, list | tuple):
            if field in _ARGUMENT_FIELDS and all(isinstance(item, str) for item in value):
                return type(value)(self._arguments(value))
            return type(value)(item if isinstance(item, int | float) else self.copy(item, field) for item in value)
        return value

    def _struct(self, struct: msgspec.Struct) -> msgspec.Struct:
        changes = {
            field.name: self.copy(getattr(struct, field.name), field.name)
            for field in msgspec.structs.fields(struct)
            if not _is_fixed_word(field.type) and not field.name.endswith("sha256")
        }
        if hasattr(struct, "source_sha256") and changes.get("source") != getattr(struct, "source", None):
            # With the old hash, a guess at what was taken out could be checked.
            changes["source_sha256"] = hashlib.sha256(changes["source"].encode()).hexdigest()
        return msgspec.structs.replace(struct, **changes)

    def _entry(self, key: object, item: object, field: str) -> object:
        redactor = self.redactor
        if field == "differences" and isinstance(key, str) and isinstance(item, dict):
            clean = redactor.variable if key.startswith("$") else redactor.setting
            return {redactor.text(entry): clean(key.removeprefix("$"), value) for entry, value in item.items()}
        if not (isinstance(key, str) and isinstance(item, str)):
            return self.copy(item, field)
        if field in _VARIABLE_FIELDS:
            return redactor.variable(key, item)
        return redactor.name(item) if field in _VERSION_FIELDS else redactor.setting(key, item)

    def _arguments(self, arguments: Sequence[str]) -> list[str]:
        if len(arguments) > 2 and re.fullmatch(r"python[\d.]* -c", f"{os.path.basename(arguments[0])} {arguments[1]}"):
            launch, rest = map(self.redactor.arguments, (arguments[:2], arguments[3:]))
            return [*launch, self.sources.source(arguments[2]), *rest]
        return self.redactor.arguments(arguments)

    def _text(self, text: str, field: str) -> str:
        if field == "source":
            return self.sources.source(text)
        if field == "code":
            return self.sources.line(text)
        if field in _VERSION_FIELDS:
            return self.redactor.name(text)
        if field == "log_tail" and len(text.encode()) >= _FULL_LOG_TAIL:
            text = "".join(text.splitlines(keepends=True)[1:])
        return self.sources.output(text) if field in _OUTPUT_FIELDS else self.redactor.text(text)


def _is_fixed_word(annotation: object) -> bool:
    return any(get_origin(each) is Literal for each in (annotation, *get_args(annotation)))
