"""Where the growth went, in a few lines for any format."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from leakrepro.record.accounts import Account, Kind
from leakrepro.units import MIB, format_size

MOST_LINES = 4
LEAST_UNEXPLAINED = MIB
_GRAVEST_FIRST: tuple[Kind, ...] = ("leak", "unexplained", "allowed", "collected", "loaded", "bounded", "start-up")


def lines(accounts: Sequence[Account]) -> list[str]:
    """Return a line with the total of each kind, and then the accounts that a reader may want to question."""
    totals: Counter[Kind] = Counter()
    for account in accounts:
        totals[account.kind] += account.bytes
    if not totals:
        return []
    parts = ", ".join(f"{format_size(totals[kind])} {kind}" for kind in _GRAVEST_FIRST if totals[kind])
    shown = [account for account in _by_place(accounts) if _matters(account, totals.total())]
    shown.sort(key=lambda account: _GRAVEST_FIRST.index(account.kind))
    details = [
        f"{account.kind.capitalize()}: {format_size(account.bytes)}, {account.where}. {account.reason}"
        for account in shown
    ]
    return [f"{format_size(totals.total())} in all: {parts}.", *details[:MOST_LINES]]


def _by_place(accounts: Sequence[Account]) -> list[Account]:
    """Merge the accounts of each holder, which has one for every line that allocates its entries."""
    merged: dict[tuple[Kind, str], Account] = {}
    for account in accounts:
        key = account.kind, account.holder or account.where
        merged[key] = replace(merged[key], bytes=merged[key].bytes + account.bytes) if key in merged else account
    return list(merged.values())


def _matters(account: Account, total: int) -> bool:
    if account.kind == "unexplained":
        return account.bytes >= LEAST_UNEXPLAINED
    if account.kind == "bounded":
        return account.holder is not None
    return account.kind in ("leak", "allowed") or (
        account.kind != "start-up" and account.bytes >= min(MIB, total / 100)
    )
