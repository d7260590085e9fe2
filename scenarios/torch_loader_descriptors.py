# /// script
# requires-python = ">=3.7"
# dependencies = ["torch", "numpy"]
#
# [tool.leakrepro]
# title = "Kept DataLoader batches use up file descriptors"
# source = "https://github.com/pytorch/pytorch/issues/11201"
# extra = "torch"
# frameworks = ["torch"]
# cause = "open-descriptors"
# signs = ["shared-tensors"]
# steps = 600
# devices = ["cpu"]
# fidelity = "real-library"
# report = """A loop appends each batch's indices to a list. With a DataLoader worker it dies with too many open
# files."""
# mechanism = """A worker sends each tensor through shared memory, and the tensor keeps that segment's descriptor open
# for as long as it lives. The limit on descriptors is reached long before the memory is."""
# fix = """Keep a copy or plain numbers, not the batch's own tensor (--numbers). A higher `ulimit -n` only puts the
# failure off."""
# caveats = """It sets its own limit to the usual 1,024, and by default stops short of it. With --steps 1100 it dies of
# the reported error."""
#
# [tool.leakrepro.reported]
# versions = { torch = "0.4.1" }
# nearest = { versions = { torch = "1.0.1" }, date = 2019-02-14 }
# python = "3.7"
# date = 2018-09-03
# sizes = "Batches of one index, from one worker."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "Each batch's tensor kept"
# expect = "leak"
# note = "Each kept tensor holds a descriptor. Add --numbers to let them go."
#
# [tool.leakrepro.variants.numbers]
# role = "fix"
# about = "Kept as numbers"
# knobs = { numbers = true }
# expect = "stable"
# ///
import resource
from typing import Any

from torch.utils.data import DataLoader


def run(
    probe: Any,
    *,
    numbers: bool = False,  # keep each batch's indices as Python numbers
    open_files: int = 1024,  # the limit on descriptors, as `ulimit -n` sets it [64..]
) -> None:
    ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(open_files, ceiling), ceiling))
    loader = DataLoader(range(probe.total_steps + 10), batch_size=1, num_workers=1)
    seen = []
    for _, indices in zip(probe.steps(), loader):
        seen.append(indices.tolist() if numbers else indices)
