"""The ranking of a suite, its text, and the package under test."""

from pathlib import Path

import pytest

from leakrepro.suite.findings import SMALLEST, Finding, rank
from leakrepro.suite.packages import projects_at
from leakrepro.suite.summary import summary
from leakrepro.units import KIB, MIB


def finding(test, size, holder="shop.ROWS", **fields):
    return Finding(test, size, holder=holder, file="/project/shop.py", line=len(holder), code="keep(row)", **fields)


def ranked(*findings, unmeasured=()):
    measured = {found.test for found in findings}
    return rank(findings, [*measured, *unmeasured], measured, [], SMALLEST)


def text_of(ranking, shows_all=False):
    return "\n".join(summary(ranking, Path("/project"), 80, shows_all))


def test_a_test_is_ranked_by_all_that_it_keeps_and_named_by_the_most():
    ranking = ranked(
        finding("a", 4 * MIB), finding("b", 2 * MIB), finding("b", 3 * MIB, "shop.LOG"), unmeasured=["crashed"]
    )
    tests = ranking.as_json()["tests"]
    assert [(test["id"], test["kept_bytes"], test["holder"]) for test in tests] == [
        ("b", 5 * MIB, "shop.LOG"),
        ("a", 4 * MIB, "shop.ROWS"),
        ("crashed", None, None),
    ]
    assert [other["holder"] for other in tests[0]["also"]] == ["shop.ROWS"]


def test_a_few_samples_accuse_no_test_but_many_show_the_line():
    ranking = ranked(*(finding(f"test {number}", 512 * KIB, variance=(512.0 * KIB) ** 2) for number in range(30)))
    assert ranking.tests == []
    assert "~15 MiB  in all, from at least 30 tests" in text_of(ranking)


def test_one_line_does_not_push_the_other_tests_out_of_the_summary():
    ranking = ranked(*(finding(f"many {number}", 9 * MIB) for number in range(40)), finding("one", MIB, "shop.LOG"))
    assert "1 MiB  one\n" in text_of(ranking)
    assert "And 37 more tests" in text_of(ranking)
    assert "more tests" not in text_of(ranking, shows_all=True)


def test_what_one_worker_saw_replaced_is_excused_on_the_others():
    assert ranked(finding("a", MIB), finding("b", MIB, excuse="replaced")).tests == []


@pytest.mark.parametrize(
    ("file", "text", "names"),
    [
        ("pyproject.toml", '[tool.x]\nname = "no"\n[project]\nversion = "1"\nname = "the-shop"\n', ["the-shop"]),
        ("pyproject.toml", "[tool.poetry]\nname='shop'\n", ["shop"]),
        ("pyproject.toml", '[project]\ndynamic = ["name"]\n[tool.x]\nname = "no"\n', []),
        ("setup.cfg", "[metadata]\nname = shop\n", ["shop"]),
        ("setup.py", "setup(\n    version='1',\n    name='shop',\n)\n", ["shop"]),
        ("src/shop/__init__.py", "", ["shop"]),
    ],
)
def test_the_package_under_test_is_named_by_its_project(cli, file, text, names):
    cli.write(file, text)
    assert list(projects_at(cli.folder)) == names


def test_memory_that_may_not_be_the_tests_is_shown_but_is_not_surely_over_a_limit():
    (test,) = ranked(finding("a", 9 * MIB, unsure=6 * MIB)).tests
    assert test.size == 9 * MIB
    assert (test.is_surely_over(2 * MIB), test.is_surely_over(4 * MIB)) == (True, False)


def test_memory_behind_a_traceback_is_not_counted_and_names_its_test():
    ranking = ranked(Finding("fails", 9 * MIB, excuse="failure"))
    assert ranking.tests == []
    assert "(fails)" in text_of(ranking)
