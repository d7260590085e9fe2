"""Which lines run only because a lookup found nothing."""

import textwrap

import pytest

from leakrepro.source.files import Source
from leakrepro.source.memos import Guard, guards_at

KEYED, WHOLE, GLOBAL = [Guard("cache", is_keyed=True)], [Guard("cache")], [Guard("cache", is_global=True)]


@pytest.mark.parametrize(
    ("body", "guards"),
    [
        ("if key not in cache:\n cache[key] = load()", KEYED),
        ("if key in self.cache:\n return self.cache[key]\nself.cache[key] = load()", KEYED),
        ("if key in cache:\n pass\nelse:\n cache[key] = load()", KEYED),
        ("found = cache.get(key)\nif found is None:\n found = load()\n cache.put(key, found)", KEYED),
        ("if (found := cache.get(key)) is not None:\n return found\ncache[key] = load()", KEYED),
        ("try:\n found = cache[key]\nexcept KeyError:\n found = cache[key] = load()", KEYED),
        ("try:\n return cache[key]\nexcept (KeyError, TypeError):\n pass\ncache[key] = load()", KEYED),
        ("with lock:\n if key in cache:\n  return cache[key]\ncache[key] = load()", KEYED),
        ("if self.cache is None or again:\n self.cache = load()", WHOLE),
        ("if not hasattr(self, 'cache'):\n self.cache = load()", WHOLE),
        ("if len(cache) == 0:\n cache.extend(load())", WHOLE),
        ("global cache\nif not cache:\n load()\n cache = True", GLOBAL),
        # None of these is a cache.
        ("cache[key] = load()", []),
        ("if key not in cache:\n cache[key] = []\ncache[key].append(load())", []),
        ("if key in cache:\n raise ValueError\ncache[key] = load()", []),
        ("if cache is not None:\n cache.append(load())", []),
        ("if len(cache) < 1000:\n cache.append(load())", []),
        ("if key is None:\n key = load()", []),
        ("if not self.is_quiet:\n cache.append(load())", []),
        ("try:\n cache[key] = load()\nexcept KeyError:\n pass", []),
    ],
)
def test_guards(body, guards):
    source = Source("def get(self, key):\n" + textwrap.indent(body, " "))
    line = next(number for number, text in enumerate(source.lines, 1) if "load()" in text)
    assert guards_at(source.index, line) == guards


def test_a_line_outside_any_function_has_none():
    assert guards_at(Source("if not cache:\n cache = load()").index, 2) == []
