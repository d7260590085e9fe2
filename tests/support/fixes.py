"""Make up the result of `fix`."""

from leakrepro.record.fix import Fix, Proof, Tried
from leakrepro.record.model import FORMAT, CommandRun
from leakrepro.units import MIB
from tests.support.records import record_of

CHANGE = "Call .item() on `loss` at train.py:3"
DIFF = """\
--- a/train.py
+++ b/train.py
@@ -1,3 +1,3 @@
 kept = []
 for step in range(100):
-    kept.append(loss)
+    kept.append(loss.item())
"""
FAILED = Tried(change="Drop `kept`", result="changes-results", reason="Line 2 of the output differs.", seconds=9)


def fix_of(command=None, proven=True, proof=None, **changes):
    """`proof` has fields of the proof. Other keywords set those of the fix."""
    command = command or CommandRun(argv=["python", "train.py"], cwd="/project")
    fields = {"change": CHANGE, "diff": DIFF, "folder": command.cwd, "compared": ["6 lines of output"]} | (proof or {})
    after = record_of(command, live=[50 * MIB] * 100)
    passed = Tried(change=fields["change"], result="proven", reason="The leak is gone.", seconds=9)
    whole = {
        "format": FORMAT,
        "leakrepro": after.leakrepro,
        "created": after.created,
        "command": ["fix", "--", *command.argv],
        "proven": proven,
        "patch": f"{command.cwd}/fix.patch" if proven else None,
        "tried": [FAILED, passed] if proven else [FAILED],
        "reason": "" if proven else "No change passed the proof.",
        "stop": "finished",
        "seconds": 40,
        "proof": Proof(after=after, **fields) if proven else None,
        "before": record_of(command, live=[(50 + step) * MIB for step in range(100)]),
    }
    return Fix(**whole | changes)
