"""`report` on real runs."""

import csv
import io
import re
import zipfile

from tests.support import KEEPER, unwrapped

FILES = {"report.md", "report.html", "curve.png", "record.json", "samples.csv", "requirements.txt", "constraints.txt"}
FILES |= {"repro.py"}


def test_the_latest_run_becomes_a_folder_and_a_zip_of_it(cli):
    # A run has call stacks only if it lasts until the supervisor has had a core to open the recorder's table with.
    slow_keeper = f"    import time{KEEPER}            time.sleep(0.01)\n"
    cli("run", cli.write("keeper.py", slow_keeper), "--steps=100", "--memory-limit=512MiB")
    answer = cli.json("report", "--out", "out")

    folder = cli.folder / "out"
    files = FILES | {"test_leak.py"}
    assert {path.name for path in folder.iterdir()} == files | {"report.zip"}
    assert set(answer["files"]) == {f"out/{path.name}" for path in folder.iterdir()}
    with zipfile.ZipFile(folder / "report.zip") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {
            n: (folder / n).read_bytes() for n in files
        }
    assert (folder / "curve.png").read_bytes().startswith(b"\x89PNG")
    report = (folder / "report.md").read_text()
    headings = [
        "Verdict",
        "Where it is allocated",
        "Evidence",
        "Ruled out",
        "How to reproduce",
        "Versions and hardware",
    ]
    assert re.findall(r"^### (.*)", report, re.MULTILINE) == headings
    assert re.search(r"\*\*Leak:\*\* .* by 2[56]\d KiB a step", report)
    assert "LEAK: Memory grows by" in unwrapped(cli("show", folder / "record.json").stdout)


def test_a_comparison_is_reported_with_the_script_of_its_leak(cli):
    cli.write("keeper.py", KEEPER)
    for name, kib in (("flat", 0), ("grows", 128)):
        cli("run", "keeper.py", f"--kib={kib}", "--steps=100", "--memory-limit=512MiB", "--out", f"{name}.json")
    conclusion = cli.json("compare", "flat.json", "grows.json")["conclusion"]
    cli("report", env={"COLUMNS": "60", "PYTHONIOENCODING": "ascii"})

    folder = cli.folder / "leakrepro-report"
    assert conclusion in (folder / "report.md").read_text()
    assert "'kib': 128" in (folder / "repro.py").read_text()
    assert {row["run"] for row in csv.DictReader(io.StringIO((folder / "samples.csv").read_text()))} == {"1", "2"}
    assert conclusion in unwrapped(cli("show", folder / "record.json").stdout)
