"""Find tokens and keys by their shape alone."""

import functools
import itertools
import re
from collections.abc import Iterator

PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"
    r"(?:(?s:.{0,20000}?)-----END [A-Z0-9 ]*-----|[A-Za-z0-9+/=\s\\]*)"
)
UUID = re.compile(r"(?<![A-Za-z0-9])[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?![A-Za-z0-9])", re.IGNORECASE)
# After 0x, a shorter number is an address in memory.
HEX_KEY = re.compile(
    r"(?:(?<![A-Za-z0-9])(?<!\d\.)|(?<=0x)(?=\w{32}))(?=\d*[a-fA-F])(?=[a-fA-F]*\d)"
    r"(?:[0-9a-f]{16,}|[0-9A-F]{16,})(?![A-Za-z0-9])"
)
SHORTEST_RANDOM = 16  # A word of fewer characters than this cannot be told from an abbreviation.

# detect-secrets has no rule for these, and they are the commonest in machine learning.
_OTHER_FORMATS = re.compile(
    r"hf_[A-Za-z0-9]{16,}|(?:github_pat_|wandb_v1_|AIza|ya29\.)[\w-]{16,}|sk-(?=[\w-]{0,80}[\dA-Z])[\w-]{20,}"
    r"|(?:GPU|MIG)-[0-9a-f]{8}[0-9a-f-]*"
)
# These match a part of an address, a header or a whole line. Other rules here replace only the secret in those.
_UNUSED_DETECTORS = {"BasicAuthDetector", "IPPublicDetector", "NpmDetector", "PrivateKeyDetector"}
_LONG_WORD = re.compile(r"[\w+/~.-]{12,}=*", re.ASCII)
_WORD_END = re.compile(r"(?:\.?[\w-])*", re.ASCII)
# For each letter, those that commonly follow it. They make 89% of the pairs in the standard library's words.
_FOLLOWERS = (
    "a:bcdgilmnprstuy b:aeilorsu c:acehiklorstu d:adeilorsu e:acdefglmnpqrstvwx f:aefiloru g:aehilnrs h:aeiot "
    "i:abcdefglmnoprstvz k:eis l:adeilostuy m:abeimopsu n:acdefgilostuv o:bcdglmnoprstuvw p:aeiloprstu q:u "
    "r:acdegilmnorstuy s:acehilopstuy t:acehilorstuy u:abceilmnprst v:aei w:aei x:pt y:p z:e"
)
_COMMON_PAIRS = {entry[0] + follower for entry in _FOLLOWERS.split() for follower in entry[2:]}


@functools.cache
def _scanner_formats() -> list[re.Pattern[str]]:
    """Return the patterns of detect-secrets.

    Its own methods are not used, since they can send a secret to the issuer to verify it.
    """
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors: list[type] = list(get_mapping_from_secret_type_to_class().values())
    used = [detector for detector in detectors if detector.__name__ not in _UNUSED_DETECTORS]
    return [pattern for detector in used for pattern in getattr(detector, "denylist", ())]


def issued_tokens(text: str) -> list[str]:
    """Return the tokens that have a known format, the longest first."""
    found = {match[0] for match in PRIVATE_KEY.finditer(text)}
    if _LONG_WORD.search(text):
        for pattern in (_OTHER_FORMATS, *_scanner_formats()):
            found.update(filter(None, map(_token_in, pattern.finditer(text))))
    return sorted(found, key=len, reverse=True)


def _token_in(match: re.Match[str]) -> str | None:
    """Return the whole token in a match. A pattern may also match the name before it, or only its start."""
    group = max(range(1, match.re.groups + 1), key=lambda index: len(match[index] or ""), default=0)
    if len(match[group] or "") < SHORTEST_RANDOM:
        group = 0
    token = match[group].strip('=:" \t\r\n')
    start = match.string.index(token, match.start(group))
    if match.string[start - 1 : start].isalnum() or "://" in token:
        return None
    rest = _WORD_END.match(match.string, start + len(token))
    token += rest[0] if rest else ""
    # A pattern with a short prefix also matches names, such as APEXOptimizer.
    return None if token.isalpha() and not token.isupper() and not looks_random(token) else token


def random_words(text: str) -> Iterator[str]:
    """Yield each generated word, with any prefix that its issuer gave it, but not the rest of a path or an address."""
    for word in _LONG_WORD.findall(text):
        if is_generated(word):
            yield word
            continue
        for part in re.split(r"[/.]", word):
            if is_generated(part) or any(map(looks_random, re.split(r"[_~+=-]", part))):
                yield part


def is_generated(text: str) -> bool:
    """Return whether the text is random base64, with too few signs to be a path or a model's name."""
    if not re.fullmatch(r"[\w+/-]+={0,2}", text, re.ASCII) or re.search(r"[_/-][A-Z]?[a-z]{6}|[a-z]{6}[_/-]", text):
        return False
    is_mixed = text not in (text.lower(), text.upper())
    has_few_signs = len(re.findall(r"[_/-]", text)) <= len(text) / 9
    return is_mixed and has_few_signs and looks_random(re.sub(r"[\W_]", "", text))


def looks_random(word: str) -> bool:
    """Return whether few of the word's characters follow each other as they do in words. In a name, most do."""
    if len(word) < SHORTEST_RANDOM or not word.isalnum() or word.isdigit():
        return False
    if re.fullmatch(r"(0x)?[0-9a-f]+|[0-9A-F]+", word):
        return False  # HEX_KEY decides
    if re.fullmatch(r"[A-Z]+|[acgtun]+|(Br|Cl|[BCNOPSFIHbcnops\d])+|[a-z]+(\d+[a-z]){3,}\d*", word):
        return False  # a protein, a sequence of bases, a molecule or a kernel's sizes
    usual = sum(_is_usual(first, second) for first, second in itertools.pairwise(word))
    return usual < 0.42 * (len(word) - 1)


def _is_usual(first: str, second: str) -> bool:
    if ord(second) - ord(first) in (0, 1):  # padding, or an alphabet
        return True
    return not (first.islower() and second.isupper()) and (first + second).lower() in _COMMON_PAIRS
