"""What takes the place of a private value.

A stand-in has the value's shape, so that code can still parse it. It is numbered in the order of appearance and never
computed from the value, so nobody can test a guess against it.
"""

import ipaddress
import re

from leakrepro.redaction.tokens import UUID, is_generated

USER, HOST, REDACTED = "USER", "HOST", "REDACTED"
NUMBER = "0"  # for a password that is written as a number

# Matches any stand-in for a secret.
HIDDEN = re.compile(r"REDACTED(?:A*\d+A*=*)?|(?i:dead0000(?:-0000-4000-8000-)?[0-9]{8,})")
# These ranges are reserved for examples and benchmarks.
ADDRESS = re.compile(r"(?:192\.0\.2|198\.1[89]\.\d+)\.\d+|2001:db8::[0-9a-f]*")
_HEX = re.compile(r"(0x)?([0-9a-f]{16,}|[0-9A-F]{16,})")
_URL = re.compile(r"([a-z][a-z0-9+]*)://[^/\s]+(\S*)")


class StandIns:
    """Equal values get equal stand-ins."""

    def __init__(self, *, keep_shapes: bool = True) -> None:
        self._keep_shapes = keep_shapes
        self._numbers: dict[str, dict[str, int]] = {}
        self._private: dict[str, str] = {}

    def secret(self, value: str) -> str:
        if not self._keep_shapes:
            return REDACTED
        if value in self._private:
            return self._private[value]
        if UUID.fullmatch(value):
            digits = self._hex(value.replace("-", ""))
            return "-".join([digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]])
        if digits_in := _HEX.fullmatch(value):
            return (digits_in[1] or "") + self._hex(digits_in[2])
        if len(value) % 4 == 0 and is_generated(value) and (value.endswith("=") or not re.search(r"[_-]", value)):
            body = value.rstrip("=")
            # The last letter has bits that strict decoders need to be zero.
            number = f"{self._number('base64', value)}A"
            return REDACTED + number.rjust(len(body) - len(REDACTED), "A") + value[len(body) :]
        if url := _URL.fullmatch(value):
            return f"{url[1]}://{HOST}/{REDACTED}"
        return REDACTED

    def private(self, value: str) -> str:
        """Return a stand-in for a path, a web address or a name.

        Different values get different stand-ins, since code may use them as keys.
        """
        name = f"{REDACTED}{self._number('private', value)}"
        url = _URL.fullmatch(value)
        path = url[2] if url else value
        if url or path.startswith("/"):
            ending = re.search(r"(\.[a-z][a-z0-9]{0,10}){1,2}$|/$", path)
            name = f"/{name}{ending[0] if ending else ''}" if path.strip("/") else path
        return self._private.setdefault(value, f"{url[1]}://{HOST}{name}" if url else name)

    def address(self, address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> str:
        if not self._keep_shapes:
            return HOST
        if address.version == 6:
            return f"2001:db8::{self._number('IPv6', str(address)):x}"
        if address.packed[-1] == 0:  # This is a network's address, which is valid only without host bits.
            return f"198.18.{(self._number('network', str(address)) - 1) % 256}.0"
        number = self._number("IPv4", str(address))
        return str(ipaddress.ip_address("192.0.2.0" if number < 255 else "198.19.0.0") + number)

    def _hex(self, digits: str) -> str:
        number = str(self._number("hex", digits.lower()))
        start = "dead0000000040008000" if len(digits) == 32 else "dead"  # a valid UUID of version 4
        stand_in = start + number.zfill(len(digits) - len(start))
        return stand_in.upper() if digits.isupper() else stand_in

    def _number(self, kind: str, value: str) -> int:
        numbers = self._numbers.setdefault(kind, {})
        return numbers.setdefault(value, len(numbers) + 1)
