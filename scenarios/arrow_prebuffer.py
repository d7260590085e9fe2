# /// script
# requires-python = ">=3.7"
# dependencies = ["numpy", "pyarrow"]
#
# [tool.leakrepro]
# title = "Streaming a Parquet file keeps all that was read"
# source = "https://github.com/apache/arrow/issues/44890"
# extra = "pyarrow"
# frameworks = ["pyarrow"]
# cause = "native-memory"
# signs = ["pyarrow/parquet/"]
# steps = 400
# devices = ["cpu"]
# fidelity = "real-library"
# report = """Reading a 23 GB Parquet file in batches runs a 64 GB machine out of memory. The reporter found 735 entries
# of 33 MiB in the reader's cache: all of the file."""
# mechanism = """A reader that pre-buffers fetches each row group's bytes into a cache, in Arrow's own allocator, and
# drops none of them while the reader lives. That is the default in C++, and in current releases for ParquetFile too."""
# fix = "Open the file with pre_buffer=False (--no-pre-buffer)."
# caveats = """The reporter used the C++ reader, which pyarrow's ParquetFile wraps. The file is small, and has a row
# group for each step. Only one of its two columns is read. If both were, Arrow would join neighbouring reads, and the
# curve would rise in stairs of 32 MiB."""
#
# [tool.leakrepro.reported]
# python = ">=3.9,<3.14"
# date = 2024-12-01
# sizes = "A compressed file of 23 GB, in batches of 8,192 rows."
#
# [tool.leakrepro.variants.default]
# role = "reported"
# about = "Pre-buffered"
# expect = "leak"
# note = "It grows until the file ends. Add --no-pre-buffer."
#
# [tool.leakrepro.variants.unbuffered]
# role = "fix"
# about = "Without pre-buffering"
# knobs = { pre-buffer = false }
# expect = "stable"
# ///
import tempfile
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def write_file(file: IO[bytes], groups: int, rows: int, seed: int) -> None:
    values = np.random.RandomState(seed).rand(rows)
    table = pa.table({"value": values, "unread": values})
    with pq.ParquetWriter(file, table.schema, use_dictionary=False, compression="none") as writer:
        for _ in range(groups):
            writer.write_table(table)
    file.flush()


def run(
    probe: Any,
    *,
    pre_buffer: bool = True,  # let the reader cache the file's bytes
    rows: int = 16384,  # rows in a row group and in a batch, of 8 bytes each [2048..1000000]
) -> None:
    # The file has no name, so that a run which is killed leaves nothing on the disk.
    with tempfile.TemporaryFile() as file:
        write_file(file, probe.total_steps + 1, rows, probe.seed)
        source = pq.ParquetFile(f"/proc/self/fd/{file.fileno()}", pre_buffer=pre_buffer)
        batches = source.iter_batches(batch_size=rows, columns=["value"])
        for _ in probe.steps():
            next(batches).column(0).to_numpy().mean()
