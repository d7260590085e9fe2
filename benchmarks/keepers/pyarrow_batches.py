# keeper = "iter_batches("
# remedies = ["pre_buffer"]
# needs = ["pyarrow"]
import sys
import tempfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import leakrepro

table = pa.table({"value": np.arange(2.0**15), "unread": np.arange(2.0**15)})
with tempfile.NamedTemporaryFile() as file:
    with pq.ParquetWriter(file.name, table.schema, use_dictionary=False, compression="none") as writer:
        for _ in range(200):
            writer.write_table(table)
    source = pq.ParquetFile(file.name, pre_buffer="pre_buffer" not in sys.argv)
    for _ in source.iter_batches(len(table), columns=["value"]):
        time.sleep(0.005)
        leakrepro.step()
