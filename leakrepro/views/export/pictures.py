"""The chart as a picture. `--plot` is another way to ask for these."""

from functools import partial

from leakrepro.views.documents.plot import SIGNATURE, render_plot
from leakrepro.views.export.base import Format, has_mark

_is_own = partial(has_mark, mark=SIGNATURE.encode(), within=1000)

PNG = Format(partial(render_plot, image_format="png"), _is_own, is_shared=True)
SVG = Format(partial(render_plot, image_format="svg"), _is_own, is_shared=True)
