import glob
import sys

from setuptools import Extension, find_namespace_packages, setup

# It uses none of Python's headers and is loaded by ctypes, so one build serves every interpreter that is measured.
RECORDER = Extension(
    "leakrepro.probe.recorder.native",
    sources=sorted(glob.glob("recorder/*.c")),
    depends=sorted(glob.glob("recorder/*.h")),
    libraries=["dl", "m", "pthread"],
    extra_compile_args=["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-fvisibility=hidden"],
    # A copy of the unwinder has none of the frames that JIT compilers register, nor the lock that guards them.
    extra_link_args=["-static-libgcc", "-Wl,-z,now,-z,nodelete"],
    py_limited_api=True,
    optional=True,  # Without a C compiler, leakrepro still gives verdicts and holders.
)

# scenarios/ ships inside the package, so that nothing called `scenarios` lands on anyone's import path.
setup(
    packages=[
        *find_namespace_packages(include=["leakrepro", "leakrepro.*"], exclude=["*__pycache__"]),
        "leakrepro.scenarios",
    ],
    package_dir={"leakrepro": "leakrepro", "leakrepro.scenarios": "scenarios"},
    ext_modules=[RECORDER] if sys.platform == "linux" else [],
)
