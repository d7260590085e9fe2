"""`leakrepro new --from`, and a run of the scenario that it writes."""

import pytest

from leakrepro.catalog.scenario import find_scenario
from leakrepro.units import KIB
from tests.support.workloads import MINIMIZED


def test_a_minimized_script_becomes_a_scenario_with_the_same_leak(cli):
    script = cli.write("small.py", MINIMIZED)
    before = script.read_text()
    assert "loop on line 13 of small.py" in cli("new", "kept-outputs", "--from", "small.py").stdout
    assert script.read_text() == before
    scenario = find_scenario("kept-outputs.py", cli.folder)
    assert (scenario.dependencies, scenario.metadata.variants["default"].expect) == (["numpy"], "leak")
    assert "        # One batch's outputs.\n" in scenario.source
    record = cli.json("run", "./kept-outputs.py", "--explain", "--memory-limit", "1GiB")
    assert (record["steps"], record["verdict"]["label"], record["diagnosis"]["holder"]) == (120, "leak", "seen")
    assert record["verdict"]["bytes_per_step"] == pytest.approx(256 * KIB, rel=0.2)
