"""repro.py gives a program the files around it, and keeps the real ones from what it writes."""

from leakrepro.report.launcher import mirror


def make(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"x" * size)


def test_writing_in_the_copy_changes_no_real_file(tmp_path, capsys):
    real, copy = tmp_path / "real", tmp_path / "copy"
    sizes = {"results/small.npy": 10, "results/model.pt": 5000, "conf.yaml": 5, ".git/HEAD": 1}
    for name, size in sizes.items():
        make(real / name, size)
    make(copy / "conf.yaml", 7)
    (real / "results/up").symlink_to(real)
    mirror(str(real), str(copy), most_bytes=100, most_entries=50)
    assert [(copy / name).stat().st_size for name in ("results/small.npy", "conf.yaml")] == [10, 7]
    assert not (copy / ".git").exists()
    assert not [path for path in copy.rglob("*") if path.is_symlink()]
    for name in ("results/small.npy", "results/model.pt", "results/new.txt"):
        (copy / name).write_text("new")
    assert {name: (real / name).stat().st_size for name in sizes} == sizes
    assert not (real / "results/new.txt").exists()
    assert "model.pt" in capsys.readouterr().err


def test_a_folder_of_very_many_files_is_left_out_until_the_user_links_it(tmp_path, capsys):
    real, copy = tmp_path / "real", tmp_path / "copy"
    for name in (*(f"images/{number}.png" for number in range(30)), "a/out.txt", "z/out.txt"):
        make(real / name, 1)
    mirror(str(real), str(copy), most_entries=20)
    assert sorted(path.name for path in copy.iterdir()) == ["a", "z"]
    assert "left out: images." in capsys.readouterr().err
    (copy / "images").symlink_to(real / "images")
    mirror(str(real), str(copy), most_entries=20)
    assert capsys.readouterr().err == ""
