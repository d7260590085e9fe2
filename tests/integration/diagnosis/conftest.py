import shutil
import subprocess

import pytest

from tests.support import PROGRAMS


@pytest.fixture(scope="session")
def leaky(tmp_path_factory):
    """The path of a native library that leaks."""
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    path = tmp_path_factory.mktemp("native") / "libleaky.so"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared", "-pthread"]
    subprocess.run(["gcc", *flags, PROGRAMS / "native/leaky.c", "-o", path], check=True)
    return path
