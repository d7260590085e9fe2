"""The table of library objects that are known to keep memory."""

from leakrepro.messages.advice import keepers


def test_every_known_keeper_can_match_and_names_its_source():
    for keeper in keepers():
        assert keeper.packages
        assert keeper.classes or keeper.threads or keeper.files or keeper.natives or keeper.calls
        assert keeper.advice.endswith(".")
        assert keeper.source
