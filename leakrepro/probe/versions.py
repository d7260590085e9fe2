"""What is installed and loaded in this interpreter."""

from __future__ import annotations

import os
import sys

from .channel import plain_text

_NOTABLE = (
    "flair", "flax", "jax", "jaxlib", "optax", "torch", "tensorflow", "keras", "lupa", "transformers", "lightning",
    "torchmetrics", "numpy",
)  # fmt: skip


def loaded_versions() -> dict[str, str]:
    versions = {"python": ".".join(map(str, sys.version_info[:3]))}
    for name in _NOTABLE:
        version = getattr(sys.modules.get(name), "__version__", None)
        if version:
            versions[name] = str(version)
    return versions


def import_folders() -> list[str]:
    """Where the supervisor finds what is installed."""
    return [plain_text(os.path.abspath(folder), 2000) for folder in sys.path if type(folder) is str]
