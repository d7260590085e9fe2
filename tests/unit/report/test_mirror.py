"""repro.py gives a program the files around it, and keeps the real ones from what it writes."""

import os
import time

from leakrepro.report.launcher import mirror


def make(path, size, age):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"x" * size)
    os.utime(path, (0, time.time() - age))


def test_writing_in_the_copy_changes_no_output(tmp_path, capsys):
    real, copy = tmp_path / "real", tmp_path / "copy"
    sizes = {"results/small.npy": 10, "results/model.pt": 5000, "data/rows.bin": 6000, "conf.yaml": 5, ".git/HEAD": 1}
    for name, size in sizes.items():
        make(real / name, size, age=1 if name.endswith(".pt") else 1000)
    make(copy / "conf.yaml", 7, age=0)
    (real / "results/up").symlink_to(real)
    mirror(str(real), str(copy), began=time.time() - 100, most_bytes=100, most_entries=50)
    assert [(copy / name).stat().st_size for name in ("results/small.npy", "data/rows.bin", "conf.yaml")] == [
        10,
        6000,
        7,
    ]
    assert not (copy / ".git").exists()
    for name in ("results/small.npy", "results/model.pt", "results/new.txt"):
        (copy / name).write_text("new")
    assert {name: (real / name).stat().st_size for name in sizes} == sizes
    assert not (real / "results/new.txt").exists()
    assert "rows.bin" in capsys.readouterr().err


def test_a_folder_of_very_many_files_is_linked_whole(tmp_path, capsys):
    for name in (*(f"images/{number}.png" for number in range(30)), "a/out.txt", "z/out.txt"):
        make(tmp_path / "real" / name, 1, age=1000)
    mirror(str(tmp_path / "real"), str(tmp_path / "copy"), began=time.time(), most_entries=20)
    assert [path.name for path in (tmp_path / "copy").rglob("*") if path.is_symlink()][:1] == ["images"]
    assert not (tmp_path / "copy/z/out.txt").is_symlink()
    assert "the real ones: images" in capsys.readouterr().err
