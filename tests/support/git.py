"""A git repository for a test."""

import os
import subprocess
import textwrap
from pathlib import Path


class Project:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.folder, text=True).strip()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(textwrap.dedent(text))

    def commit(self, subject, files=None):
        self.write(files or {})
        self.git("add", "--", *(files or {}))
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def contents(self):
        """Of every file, those in .git included."""
        files = (Path(parent, name) for parent, _, names in os.walk(self.folder) for name in names)
        return {path: path.read_bytes() for path in files if not path.is_symlink()}
