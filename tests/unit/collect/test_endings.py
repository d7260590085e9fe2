"""Which exits mean that memory ran out. test_exhaustion.py has the errors."""

from leakrepro.collect.endings import ending_of_exit


def test_silent_deaths_are_out_of_memory_only_with_evidence():
    panic = "PANIC: unprotected error in call to Lua API (not enough memory)\n"
    assert ending_of_exit(1, panic, "cpu", kernel_killed=False).outcome == "out-of-memory"
    assert ending_of_exit(1, panic + "went on\n" * 5, "cpu", kernel_killed=False).outcome == "crashed"
    assert ending_of_exit(-9, "", "cpu", kernel_killed=True).outcome == "out-of-memory"
    assert ending_of_exit(-9, panic, "cpu", kernel_killed=False).outcome == "crashed"


def test_a_kill_by_the_kernel_is_seen_behind_a_shell():
    assert ending_of_exit(137, "", "gpu", kernel_killed=True).exhausted == "cpu"
    assert ending_of_exit(137, "", "gpu", kernel_killed=False).outcome == "crashed"
