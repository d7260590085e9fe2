"""report.md: the body of a GitHub issue."""

from leakrepro.report.content import TITLES, Block, Code, Content, Curves, Facts, Flames, Paragraph, Shares, Table
from leakrepro.report.forms import FORMS
from leakrepro.views.content.result import Result
from leakrepro.views.documents import markdown
from leakrepro.views.terminal.result import draw_figure

MAX_BODY = 65_536  # GitHub's limit, in characters. The body is measured in bytes here, which are never fewer.
ROOM_FOR_THE_REPORTER = 4_000
CHART_WIDTH = 76
MAX_CHARTS = 3
MAX_CHARTS_OF_A_RUN = 2


def render_issue(content: Content, template: str | None) -> str:
    """Render the issue's body, shortening the longest blocks until it fits."""
    allowance = MAX_BODY // 2
    while len((body := _render(content, template, allowance)).encode()) > MAX_BODY - ROOM_FOR_THE_REPORTER:
        allowance //= 2
    return body


def _render(content: Content, template: str | None, allowance: int) -> str:
    form = FORMS[template] if template else {title: (part,) for part, title in TITLES.items() if part != "expected"}
    pieces = [f"## {markdown.inline(_shorten(content.title, 200))}"]
    for heading, parts in form.items():
        filled = [part for part in parts if content.parts[part]]
        if filled:
            pieces.append(f"### {heading}")
        for part in filled:
            if part != parts[0]:
                pieces.append(f"#### {TITLES[part]}")
            pieces += [_block(block, allowance) for block in content.parts[part]]
    return "\n\n".join(pieces) + "\n"


def _block(block: Block, allowance: int) -> str:
    match block:
        case Paragraph(text, lead):
            sentence = markdown.inline(_shorten(text, allowance))
            return f"**{markdown.inline(lead)}** {sentence}".rstrip() if lead else sentence
        case Facts(rows):
            lines = [
                f"- **{markdown.inline(name)}:** {markdown.spans(block.spans(_shorten(line, allowance // 8)))}"
                for name, text in rows
                for line in text.splitlines()
            ]
            return _first_lines("\n".join(lines), allowance)
        case Table(headings, rows):
            return _first_lines(markdown.table(headings, rows), allowance)
        case Shares():
            return _block(block.table, allowance)
        case Code(text, language, folded):
            if len(text) > allowance and language != "text":  # half a program is of no use
                name = folded or ("The patch" if language == "diff" else "The command")
                return f"{name} is too long to show here. It is in report.zip."
            fenced = markdown.fence(text if len(text) <= allowance else f"[...]{text[-allowance - 1 :]}", language)
            return markdown.details(folded, fenced) if folded else fenced
        case Flames():
            return "report.html has the flame graphs."
        case Curves(result):
            return markdown.fence(_shorten(_charts(result), allowance))


def _charts(result: Result) -> str:
    figures = result.figures[: MAX_CHARTS_OF_A_RUN if result.only_run else MAX_CHARTS]
    # In ASCII, because browsers draw braille from another font, at another width.
    charts = [f"{figure.title}\n{draw_figure(figure, CHART_WIDTH, unicode=False).plain}" for figure in figures]
    return "\n".join(line.rstrip() for line in "\n\n".join(charts).split("\n")) or "(no readings)"


def _shorten(text: str, allowance: int) -> str:
    return text if len(text) <= allowance else f"{text[:allowance]}[...]"


def _first_lines(text: str, allowance: int) -> str:
    if len(text) <= allowance:
        return text
    return text[:allowance].rpartition("\n")[0] + "\n\nThe rest is in report.html."
