"""Which advice a holder gets."""

import pytest

from leakrepro.analysis.diagnosis import causes
from leakrepro.analysis.diagnosis.causes import Basis, Finding
from leakrepro.messages.advice import advise
from leakrepro.messages.places import Places
from leakrepro.record.inspection import Contents, Holder
from tests.support import measurement_of


@pytest.mark.parametrize(("attribute", "fits"), [("handlers", True), ("filters", False)])
def test_a_known_remedy_is_given_only_for_its_own_attribute(attribute, fits):
    sizes = {"before": Contents(length=1), "after": Contents(length=2)}
    keepers = [f"logging.Logger.{attribute}"]
    holder = Holder(path=f"log.{attribute}", names=[attribute], file="", kind="list", keepers=keepers, **sizes)
    finding = Finding(causes.PYTHON_OBJECTS, 1, Basis.OBJECTS, kept_by=holder)
    assert ("removeHandler" in advise(finding, measurement_of(), Places({}), None, "")) == fits
