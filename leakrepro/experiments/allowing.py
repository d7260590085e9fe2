"""Accept the growth that a team knows of, and no other."""

import re
from collections.abc import Sequence

from leakrepro.analysis import thresholds as th
from leakrepro.record.accounts import Account
from leakrepro.record.model import Record

_PLACE = re.compile(r"(.+):(\d+)")


def allow(record: Record, allowed: Sequence[str]) -> None:
    """Mark the accounts that match `allowed`, whose items are holders or FILE:LINE."""
    for name in allowed:
        matching = [account for account in record.accounts if _matches(name, account, record)]
        for account in matching:
            if account.kind in ("leak", "unexplained"):
                account.kind, account.reason = "allowed", f"It matches `{name}`, which is allowed."
        if not matching:
            record.warnings.append(f"`{name}` is allowed, but no growth matches it.")


def is_all_allowed(record: Record, allowed: Sequence[str]) -> bool:
    """Return whether all the growth behind a leak or an inconclusive verdict was allowed.

    The accounts cover only the host's memory, so they cannot excuse growth on the GPU.
    """
    verdict, accounts = record.verdict, record.accounts
    if (
        not allowed
        or verdict.other_leak
        or (record.gpu_verdict and record.gpu_verdict.label not in ("stable", "plateau"))
    ):
        return False
    size = sum(account.bytes for account in accounts if account.kind == "allowed")
    is_most_of_the_growth = size >= th.MOST * (verdict.growth_bytes or 0) > 0
    is_explained = is_most_of_the_growth or (size > 0 and verdict.label == "leak")
    return is_explained and not any(account.kind == "leak" for account in accounts)


def still_unexplained(record: Record) -> Account | None:
    large = (
        account for account in record.accounts if account.kind == "unexplained" and account.bytes >= th.MUCH_UNEXPLAINED
    )
    return next(large, None)


def _matches(name: str, account: Account, record: Record) -> bool:
    holders = [account.holder]
    sites = [(account.file, account.line), (account.allocated_file, account.allocated_line)]
    # The diagnosis can know a holder or a line that the account does not, as for an object of an extension type.
    for found in (record.diagnosis, *record.diagnosis.also):
        is_same = found.holder == account.holder if account.holder else (found.file, found.line) == sites[1]
        if is_same and found.holder:
            holders.append(found.holder)
            sites.append((found.file, found.line))
    if place := _PLACE.fullmatch(name):
        ending = f"/{place[1].removeprefix('./').lstrip('/')}"
        return any(f"/{file}".endswith(ending) and line == int(place[2]) for file, line in sites)
    path = re.escape(name.replace('"', "'"))
    pattern = re.compile(rf"(^|\.){path}($|[.\[])")
    return any(pattern.search(holder) for holder in holders if holder)
