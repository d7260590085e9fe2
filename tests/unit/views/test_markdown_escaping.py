"""What a Markdown parser makes of the escaped text must be the text."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from leakrepro.views.documents import markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>&~$#|!-+=:.@ \n", "a", "1", "```", "<b>", "&amp;", "](x)", "http://x", "</details>", "é"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join).filter(str.strip)


def shown(token):
    assert {child.type for child in token.children} <= {"text", "code_inline"}
    return "".join(child.content for child in token.children)


@given(texts)
@example("1. one")
@example("--- ")
@example("__init__ and snake_case")
@example("![x](http://example.com/x.png)")
def test_inline_text_is_one_plain_paragraph(text):
    opening, content, _ = PARSER.parse(markdown.inline(text))
    assert opening.type == "paragraph_open"
    assert shown(content) == " ".join(text.split())


@given(texts)
@example("|a\\|b")
@example("@a|b")
def test_a_cell_stays_in_its_column(text):
    tokens = PARSER.parse(markdown.table(["a", "b"], [[text, "next"]]))
    assert [shown(token) for token in tokens if token.type == "inline"] == ["a", "b", " ".join(text.split()), "next"]


@given(texts)
@example("```\n# out")
def test_a_fence_cannot_be_closed_from_inside(text):
    (block,) = PARSER.parse(markdown.fence(text))
    assert block.content == text.strip("\n") + "\n"


@given(texts)
def test_a_code_span_holds_its_text(text):
    (span,) = PARSER.parse(markdown.code(text))[1].children
    assert (span.type, span.content) == ("code_inline", text.replace("\n", " "))


@pytest.mark.parametrize("word", ["@octocat", "#12", "GH-12", ":smile:", "https://example.com"])
def test_what_github_would_link_goes_in_a_code_span(word):
    assert markdown.inline(f"see {word} now") == f"see `{word}` now"


def test_control_characters_are_spelled_out():
    assert markdown.fence("\x1b[31mred\x1b[0m\x07") == "```text\nred\\x07\n```"
