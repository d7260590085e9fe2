"""A gate's results as JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from leakrepro.record.gate import Checked
from leakrepro.views.terminal.console import literal
from leakrepro.views.terminal.gate import as_text

_ELEMENTS = {"failed": "failure", "unmeasured": "error", "invalid": "error", "skipped": "skipped"}
_TOTALS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def junit_xml(checks: Sequence[Checked]) -> bytes:
    tags = [_ELEMENTS.get(checked.result.status) for checked in checks]
    totals = {"name": "leakrepro", "tests": str(len(checks))}
    totals |= {total: str(tags.count(tag)) for tag, total in _TOTALS.items()}
    totals["time"] = f"{sum(checked.result.seconds for checked in checks):.3f}"
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals)
    for checked, tag in zip(checks, tags, strict=True):
        result = checked.result
        case = SubElement(suite, "testcase", classname="leakrepro", name=_xml(result.name))
        case.set("time", f"{result.seconds:.3f}")
        body = SubElement(case, tag, message=_xml(result.message)) if tag else SubElement(case, "system-out")
        body.text = _xml(as_text(checked))
    indent(root)
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml + b"\n"


def _xml(text: str) -> str:
    """Escape what XML 1.0 cannot hold: most control characters, U+FFFE and U+FFFF."""
    return re.sub("[\ufffe\uffff]", "\ufffd", literal(text).plain)
