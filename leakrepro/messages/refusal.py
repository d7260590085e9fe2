"""Put a refusal into words."""

from collections.abc import Mapping

from leakrepro.analysis.refusal import Refusal
from leakrepro.units import format_size


def word_refusal(refusal: Refusal, sentences: Mapping[str, str]) -> str:
    """The refusal's sentence, filled in. A fact whose name ends in `bytes` is shown as a size."""
    sizes = {
        name: format_size(value)
        for name, value in refusal.facts.items()
        if name.endswith("bytes") and isinstance(value, int | float)
    }
    return sentences[refusal.reason].format_map(refusal.facts | sizes)
