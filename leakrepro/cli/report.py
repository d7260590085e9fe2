import os
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from leakrepro.cli import options
from leakrepro.cli.notebooks import watch_notebook
from leakrepro.errors import BadInputError
from leakrepro.views.terminal.console import emit, emit_verbatim, literal, make_console

SHORTEST_REDACTION = 3


class Template(str, Enum):
    pytorch = "pytorch"
    jax = "jax"
    flax = "flax"
    tensorflow = "tensorflow"
    transformers = "transformers"
    flair = "flair"


def report(
    record: Annotated[
        str | None,
        typer.Argument(metavar="[RECORD]", help="A saved result, or a notebook to run. Default: the latest."),
    ] = None,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder to write in.")] = "leakrepro-report",
    template: Annotated[
        Template | None, typer.Option(case_sensitive=False, help="Order report.md by this project's issue form.")
    ] = None,
    redact: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Take this text out of every file too. Repeatable.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="WORD", help="Publish this word, or the value of this --env variable. Repeatable."),
    ] = None,
    without_project: Annotated[
        bool, typer.Option("--without-project", help="Do not attach your own modules and configuration.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier report's files.")] = False,
    json: options.Json = False,
) -> None:
    """Write a bug report, with its curve, a script and a regression test.

    For example: leakrepro report --out bug --template pytorch
    """
    from leakrepro.record.model import FORMAT
    from leakrepro.record.storage import latest_document
    from leakrepro.redaction.public import is_unattended
    from leakrepro.redaction.review import Use
    from leakrepro.report import build_attachment, save_attachment
    from leakrepro.report.fix import find_proven_fix
    from leakrepro.views.content.kinds import load_result
    from leakrepro.views.terminal.review import show_review

    for text in redact or []:
        if len(text.strip()) < SHORTEST_REDACTION:
            raise BadInputError(
                f"--redact: {text!r} would match all over. Give {SHORTEST_REDACTION} characters or more."
            )
    if record and record.lower().endswith(".ipynb"):
        record = watch_notebook(record)
    path = latest_document() if record is None else Path(os.path.expanduser(record))
    folder = Path(os.path.expanduser(out))
    result = load_result(path)
    if os.path.realpath(path) == os.path.realpath(folder / "record.json"):
        raise BadInputError(f"The report would replace {path} with a redacted copy. Give another --out.")
    use = Use.UNREVIEWED if is_unattended() else Use.REVIEWED
    found = find_proven_fix(result.only_run) if result.only_run else None
    attachment = build_attachment(
        result,
        use=use,
        template=template and template.value,
        redact=redact or [],
        keep=keep or [],
        with_project=not without_project,
        fix=found[0] if found else None,
    )
    if found:
        attachment.notes.append(f"The report includes the fix that was proven for this program, from {found[1]}.")
    paths = save_attachment(attachment, folder, force=force)

    if json:
        files = [literal(written).plain for written in paths]
        review = {"replaced": attachment.replaced, "kept": attachment.kept}
        about = {"title": literal(attachment.title).plain, "files": files, "notes": attachment.notes}
        options.print_json({"format": FORMAT, "kind": "report", **about, **review})
        return
    console = make_console()
    emit_verbatim(console, "\n".join([f"From {path}:", *(f"  {written}" for written in paths)]))
    show_review(console, attachment.replaced, attachment.kept)
    emit(console, "", *(literal(f"Note: {note}", "yellow") for note in attachment.notes))
    emit_verbatim(console, f"Title: {attachment.title}", "bold")
    advice = (
        "Paste that title and report.md into the issue, and attach curve.png and report.zip. Read them first: they "
        "hold the measured source, and the end of any log. To take out more, add --redact TEXT. To publish a word, "
        "add --keep WORD."
    )
    emit(console, literal(advice))


def register(app: typer.Typer) -> None:
    app.command()(report)
