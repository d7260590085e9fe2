"""Reading memory where /proc is incomplete."""

from leakrepro.probe import linux
from leakrepro.units import MIB


def test_a_statm_with_zeros_as_gvisor_gives_it_is_not_taken_for_no_mappings(monkeypatch):
    monkeypatch.setattr(linux.Descriptor, "read_from_start", lambda self: b"9000 5000 0 0 0 0 0")
    reader = linux.MemoryReader()
    assert reader.read().mapped > MIB
    reader.close()
