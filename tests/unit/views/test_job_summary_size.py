"""The size of GitHub's job summary."""

from leakrepro.record.gate import Checked, CheckResult, Gate
from leakrepro.views.documents import github


def test_a_job_summary_keeps_within_its_room():
    result = CheckResult(name="a", status="unmeasured", message="Crashed.", detail="é" * 1000)
    gate = Gate(leakrepro="", status="unmeasured", checks=[result] * 5)
    text = github.job_summary(gate, [Checked(result)] * 5, room=5000)
    assert len(text.encode()) <= 5000
    assert text.count("<details>") == text.count("</details>") == 2
    assert "too long" in text
