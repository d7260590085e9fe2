"""What `attach` says when the kernel forbids it."""

import os

from leakrepro.runner.linux import why_tracing_is_forbidden


def test_yama_is_named_with_its_setting(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    (tmp_path / "scope").write_text("1\n")
    assert "kernel.yama.ptrace_scope=0" in why_tracing_is_forbidden(tmp_path / "scope")
