# /// script
# requires-python = ">=3.7"
# dependencies = ["numpy", "torch"]
#
# [tool.leakrepro]
# title = "itertools.cycle keeps every batch"
# source = "https://github.com/pytorch/pytorch/issues/23900"
# extra = "torch"
# frameworks = ["torch"]
# cause = "retained-arrays"
# signs = ["itertools.cycle"]
# steps = 400
# devices = ["cpu"]
# fidelity = "real-library"
# report = """A dataset that is made endless with itertools.cycle takes more memory with each item. A plain loop over it
# does not."""
# mechanism = """itertools.cycle cannot start an iterable again, so it saves all that the first pass yields and replays
# that. The whole epoch ends up in memory, and later epochs repeat its order and its augmentations."""
# fix = "Start the loader again when it runs out, with a generator of your own (--restart)."
# caveats = "The report cycles over a Dataset. This cycles over its DataLoader, as training does, with small items."
#
# [tool.leakrepro.reported]
# python = "3.7"
# date = 2019-08-06
# sizes = "A million items of 8 MB, of which it reads 20."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "itertools.cycle over the loader"
# expect = "leak"
# note = "It grows until the first epoch ends. Add --restart."
#
# [tool.leakrepro.variants.restart]
# role = "fix"
# about = "A generator that starts the loader again"
# knobs = { restart = true }
# expect = "stable"
# ///
import itertools
from typing import Any, Iterator

import torch
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):  # type: ignore[misc]
    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: int) -> Any:
        return torch.rand(3, 32, 32)


def endless(loader: Any) -> Iterator[Any]:
    while True:
        yield from loader


def run(
    probe: Any,
    *,
    restart: bool = False,  # start the loader again for each epoch, in place of itertools.cycle
    batch: int = 16,  # images in a batch [1..]
) -> None:
    loader = DataLoader(Images(), batch_size=batch)
    batches = endless(loader) if restart else itertools.cycle(loader)
    for _ in probe.steps():
        next(batches).mean().item()
