"""The parsers of /proc and of on made-up text."""

import os
from pathlib import Path

import pytest

from leakrepro.runner import linux
from leakrepro.runner.linux import machine, memory, overlay, process
from leakrepro.units import KIB, MIB

STATUS = """Name:\tpython
VmHWM:\t     900 kB
VmRSS:\t     700 kB
RssAnon:\t     400 kB
RssFile:\t     200 kB
RssShmem:\t     100 kB
VmData:\t    5000 kB
VmSwap:\t      30 kB
Threads:\t4
"""


@pytest.fixture
def proc(monkeypatch):
    """The text of each file that the parsers can read, by path. Any other file is missing."""
    files = {}
    for module in (memory, process):
        monkeypatch.setattr(module, "read_bytes", lambda path: os.fsencode(files.get(path, "")))
    for module in (machine, process):
        monkeypatch.setattr(module, "read_text", lambda path: files.get(path, ""))
    return files


def test_a_process_holds_its_anonymous_shared_and_swapped_memory(proc):
    proc["/proc/7/status"] = STATUS
    sizes = linux.read_memory(7)
    assert (sizes.peak, sizes.address_space) == (900 * KIB, 5000 * KIB)
    assert sizes.footprint == linux.Footprint(held=530 * KIB, resident=700 * KIB, shared=130 * KIB)


def test_all_resident_memory_is_held_where_the_kernel_does_not_divide_it(proc):
    proc["/proc/7/status"] = "VmRSS:\t700 kB\n"
    sizes = linux.read_memory(7)
    assert (sizes.anonymous, sizes.footprint.held) == (None, 700 * KIB)


def test_a_process_that_has_ended_has_no_readings(proc):
    proc["/proc/7/status"] = "Name:\tpython\nState:\tZ (zombie)\n"
    for pid in (7, 8):
        assert linux.read_memory(pid) is None
        assert linux.read_mappings(pid) == linux.Mappings([], 0)
        assert linux.command_line(pid) == linux.mapped_files(pid) == []


@pytest.mark.parametrize(
    ("rollup", "expected_kib"),
    [
        ("Pss: 450 kB\nPss_Anon: 200 kB\nPss_Shmem: 50 kB\nSwapPss: 10 kB\n", (260, 450, 60)),
        ("Pss: 450 kB\nSwapPss: 10 kB\n", (260, 450, 10)),  # An older kernel does not divide it.
        ("", (530, 700, 130)),  # A still older one has no such file.
    ],
)
def test_the_proportional_footprint_uses_what_the_kernel_offers(proc, rollup, expected_kib):
    proc |= {"/proc/7/status": STATUS, "/proc/7/smaps_rollup": rollup}
    assert linux.read_proportional_footprint(7, linux.read_memory(7)) == tuple(size * KIB for size in expected_kib)


def test_a_process_that_ends_between_two_readings_holds_nothing(proc):
    proc["/proc/7/status"] = STATUS
    sizes = linux.read_memory(7)
    proc.clear()
    assert linux.read_proportional_footprint(7, sizes) == (0, 0, 0)


def mapping(start, size, mode="rw-p", inode=0, name="", flags="rd wr ac"):
    return (
        f"{start:x}-{start + size:x} {mode} 00000000 00:00 {inode}      {name}\n"
        f"Size:  {size // KIB} kB\nRss:      8 kB\nPss:      4 kB\nVmFlags: {flags}\n"
    )


def test_regions_are_the_private_anonymous_mappings_that_are_not_heaps_of_malloc(proc):
    proc["/proc/7/smaps"] = "".join(
        [
            mapping(1 * MIB, MIB),
            mapping(2 * MIB, MIB, flags="rd wr nr"),
            mapping(3 * MIB, MIB, mode="r--p"),
            mapping(4 * MIB, MIB, inode=12, name="/lib/libc.so.6"),
            mapping(5 * MIB, MIB, name="[heap]"),
            mapping(6 * MIB, MIB, mode="rw-s", inode=13, name="/dev/shm/torch_1 (deleted)"),
            mapping(7 * MIB, MIB, mode="rw-s", inode=14, name="/data/array.npy"),
            mapping(128 * MIB, MIB, flags="rd wr nr"),  # This is aligned like the heap of a thread.
        ]
    )
    regions, shared_count = linux.read_mappings(7)
    assert regions == [(1 * MIB, 2 * MIB, 8 * KIB, False), (2 * MIB, 3 * MIB, 8 * KIB, True)]
    assert shared_count == 1


def test_mapped_files_keep_their_spaces_and_lose_the_mark_of_deletion(proc):
    proc["/proc/7/maps"] = (
        "1000-2000 r--p 00000000 08:01 11      /my env/bin/python3.11 (deleted)\n"
        "2000-3000 r-xp 00001000 08:01 11      /my env/bin/python3.11 (deleted)\n"
        "3000-4000 rw-p 00000000 00:00 0 \n"
        "4000-5000 rw-p 00000000 00:00 0       [heap]\n"
        "5000-6000 r--p 00000000 08:01 12      /lib/libc.so.6\n"
    )
    assert linux.mapped_files(7) == ["/my env/bin/python3.11", "/lib/libc.so.6"]


def test_a_command_line_keeps_its_empty_arguments(proc):
    proc["/proc/7/cmdline"] = "python\0\0two words\0"
    assert linux.command_line(7) == ["python", "", "two words"]


def test_page_faults_are_counted_whatever_the_program_is_called():
    assert process._count_minor_faults(b"7 (a) 1 2 (b) S 1 7 7 0 -1 4194304 120 30 5 6 9 9") == 150
    assert process._count_minor_faults(b"") is None


def test_facts_about_the_machine_are_read(proc):
    proc["/proc/cpuinfo"] = "processor\t: 0\nmodel\t\t: 85\nmodel name\t: Some CPU @ 2.50GHz\n"
    proc["/proc/vmstat"] = "pgfault 99\noom_kill 3\n"
    proc["/proc/loadavg"] = "0.10 0.20 0.30 1/200 4321\n"
    assert (linux.cpu_model(), linux.kernel_oom_kills(), linux.newest_pid()) == ("Some CPU @ 2.50GHz", 3, "4321")


def test_facts_that_the_kernel_does_not_give_are_no_error(proc):
    assert (linux.cpu_model(), linux.kernel_oom_kills(), linux.newest_pid()) == (None, 0, "")


def test_a_folder_is_in_memory_if_its_nearest_and_latest_mount_is_a_tmpfs(monkeypatch):
    mounts = overlay.parse_mounts(
        b"/dev/sda1 / ext4 rw 0 0\n"
        b"tmpfs /my\\040tmp tmpfs rw 0 0\n"
        b"/dev/sdb1 /my\\040tmp/disk xfs rw 0 0\n"
        b"tmpfs /hidden tmpfs rw 0 0\n"
        b"/dev/sdc1 /hidden ext4 rw 0 0\n"
    )
    monkeypatch.setattr(overlay, "list_mounts", lambda: mounts)
    folders = ["/home", "/my tmp", "/my tmp/a", "/my tmp2", "/my tmp/disk/a", "/hidden"]
    assert [folder for folder in folders if linux.is_in_memory(Path(folder))] == ["/my tmp", "/my tmp/a"]


@pytest.mark.parametrize(
    ("scope", "user", "reason"),
    [
        ("2\n", 1000, "ptrace_scope is 2"),
        ("2\n", 0, "CAP_SYS_PTRACE"),
        ("3\n", 0, "ptrace_scope is 3"),
        ("0\n", 1000, "CAP_SYS_PTRACE"),
        (None, 1000, "CAP_SYS_PTRACE"),
    ],
)
def test_yama_is_blamed_only_if_its_setting_binds_this_user(tmp_path, monkeypatch, scope, user, reason):
    monkeypatch.setattr(os, "geteuid", lambda: user)
    if scope:
        (tmp_path / "scope").write_text(scope)
    assert reason in linux.why_tracing_is_forbidden(tmp_path / "scope")
