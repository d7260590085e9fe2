"""The order of each project's issue form: its headings, and the parts of a report that go under each."""

FORMS: dict[str, dict[str, tuple[str, ...]]] = {
    "pytorch": {
        "Describe the bug": ("verdict", "fix", "allocations", "reproduce", "evidence", "ruled-out", "logs"),
        "Versions": ("environment",),
    },
    "jax": {
        "Description": ("verdict", "fix", "allocations", "evidence", "ruled-out", "reproduce", "logs"),
        "System info": ("environment",),
    },
    "flax": {
        "System information": ("environment",),
        "Problem you have encountered": ("verdict", "fix", "allocations", "evidence", "ruled-out"),
        "What you expected to happen": ("expected",),
        "Logs, error messages, etc": ("logs",),
        "Steps to reproduce": ("reproduce",),
    },
    "tensorflow": {
        "TensorFlow version, platform and GPU": ("environment",),
        "Current behavior": ("verdict", "fix", "allocations", "evidence", "ruled-out", "expected"),
        "Standalone code to reproduce the issue": ("reproduce",),
        "Relevant log output": ("logs",),
    },
    "transformers": {
        "System Info": ("environment",),
        "Reproduction": ("verdict", "fix", "allocations", "reproduce", "evidence", "ruled-out", "logs"),
        "Expected behavior": ("expected",),
    },
    "flair": {
        "Describe the bug": ("verdict", "fix", "allocations"),
        "To reproduce": ("reproduce",),
        "Expected behavior": ("expected",),
        "Logs and stack traces": ("logs",),
        "Screenshots": ("evidence",),
        "Additional context": ("ruled-out",),
        "Environment": ("environment",),
    },
}
