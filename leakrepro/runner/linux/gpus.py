"""What the kernel shows of GPUs."""

import contextlib
import os
import re
from pathlib import Path

from leakrepro.runner.linux.pseudo_files import read_text

_NVIDIA_DEVICE = re.compile(r"/dev/(nvidia\d+|dxg)")  # WSL has the second.
_INTEL = "0x8086"


def has_gpu_open(pid: int) -> bool:
    """Return whether the process has an NVIDIA GPU open."""
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if _NVIDIA_DEVICE.fullmatch(os.readlink(f"/proc/{pid}/fd/{descriptor}")):
                    return True
    return False


def has_other_gpu(root: Path = Path("/")) -> bool:
    """Return whether there is a device for AMD's ROCm or for Intel's XPU. Tests give a made-up `root`."""
    nodes = (node.name for node in (root / "dev/dri").glob("renderD*"))
    vendors = (read_text(str(root / "sys/class/drm" / node / "device/vendor")).strip() for node in nodes)
    return (root / "dev/kfd").exists() or _INTEL in vendors
