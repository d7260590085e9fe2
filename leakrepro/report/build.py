"""Make every file of an attachment, from a redacted copy of the result."""

import io
import time
import zipfile
from collections.abc import Iterable
from typing import NamedTuple

from leakrepro.record.fix import Fix
from leakrepro.record.storage import encode
from leakrepro.redaction.public import make_public_with_review
from leakrepro.redaction.review import Kept, Replaced, Use
from leakrepro.report.content import describe
from leakrepro.report.fix import PATCH, gather_fix, with_public_diff
from leakrepro.report.issue import render_issue
from leakrepro.report.page import render_page
from leakrepro.report.project.gather import FOLDER, gather_project
from leakrepro.report.repro import make_repro
from leakrepro.units import format_size
from leakrepro.views.content.kinds import result_of
from leakrepro.views.content.result import Result
from leakrepro.views.content.run import run_result
from leakrepro.views.export import pictures, readings

ARCHIVE = "report.zip"
MAX_ARCHIVE_BYTES = 25 * 10**6  # GitHub's limit for an attachment.


class Attachment(NamedTuple):
    files: dict[str, bytes]
    notes: list[str]  # for the reporter to read before posting
    # These two name what is private, so they are in none of the files.
    replaced: list[Replaced]
    kept: list[Kept]
    title: str  # for the issue


def build_attachment(
    result: Result,
    *,
    use: Use = Use.UNREVIEWED,
    template: str | None = None,
    redact: Iterable[str] = (),
    keep: Iterable[str] = (),
    with_test: bool = True,
    with_project: bool = False,
    fix: Fix | None = None,
) -> Attachment:
    """`with_project` adds the user's own modules and configuration, as they are on the disk now.

    `fix` is one that was proven for the result's run.
    """
    fix = result.document if isinstance(result.document, Fix) else fix
    private_fix = gather_fix(fix, with_project) if fix else None
    private_runs = result.records
    # A commit was measured in a checkout that has gone since.
    is_here = with_project and private_runs and not private_runs[0].commit
    private_project = gather_project(private_runs[0]) if is_here else None
    public = make_public_with_review(
        (result.document, private_project, private_fix),
        [*private_runs, *(result_of(fix).records if fix else ())],
        use,
        redact=redact,
        keep=keep,
        files=[file for source in (private_project, private_fix) if source for file in source.files],
    )
    (document, project, reported_fix), review = public.value, public.review
    if reported_fix:
        reported_fix = with_public_diff(reported_fix)
        document = reported_fix.fix if isinstance(document, Fix) else document
    # Only the saved document has the names that tell which values are private, so the sentences are made from its copy.
    result = result_of(document)
    runs = result.records
    repro = make_repro(runs[0], private_runs[0], project, private_project) if runs else None
    repro = repro if with_test or repro is None else repro._replace(test=None)
    content = describe(run_result(document.before) if isinstance(document, Fix) else result, repro, reported_fix)
    picture = pictures.PNG.render(result)
    files = {
        "report.md": render_issue(content, template).encode(),
        "report.html": render_page(content, picture).encode(),
        "curve.png": picture,
        "record.json": encode(result.document),
        "samples.csv": readings.CSV.render(result),
    }
    if repro:
        files["requirements.txt"] = _listing("What the workload needs, as it was measured.", repro.pins.required)
        files["constraints.txt"] = _listing("Whatever else was installed. Give it to pip's -c.", repro.pins.constraints)
    if repro and repro.script:
        files["repro.py"] = repro.script.encode()
    if repro and repro.test:
        files["test_leak.py"] = repro.test.encode()
    if repro and repro.project:
        files |= {f"{FOLDER}/{file.relative_path}": file.text.encode() for file in repro.project.files}
    if reported_fix and reported_fix.fix.proof and reported_fix.fix.proof.diff:
        files[PATCH] = reported_fix.fix.proof.diff.encode()
    files[ARCHIVE] = _zip(files)
    notes = list(repro.caveats) if repro else []
    if len(files[ARCHIVE]) > MAX_ARCHIVE_BYTES:
        notes.append(f"{ARCHIVE} is {format_size(len(files[ARCHIVE]))}, more than GitHub takes. Attach single files.")
    return Attachment(files, notes, list(review.replaced.values()), list(review.kept.values()), content.title)


def _listing(comment: str, lines: list[str]) -> bytes:
    return "\n".join([f"# {comment}", *lines, ""]).encode()


def _zip(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name, time.gmtime()[:6])
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
