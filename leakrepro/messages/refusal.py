"""Put a refusal into words."""

from collections.abc import Mapping

from leakrepro.analysis.refusal import Refusal
from leakrepro.units import format_size


def word_refusal(refusal: Refusal, sentences: Mapping[str, str]) -> str:
    """A fact whose name ends in `bytes` is shown as a size."""
    sizes = {k: format_size(v) for k, v in refusal.facts.items() if k.endswith("bytes") and isinstance(v, int | float)}
    return sentences[refusal.reason].format_map(refusal.facts | sizes)
