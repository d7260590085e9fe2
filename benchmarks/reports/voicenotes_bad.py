"""Store the latest voice notes of each speaker in a Parquet file."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

AUDIO = pa.struct([("samples", pa.binary()), ("rate", pa.int32())])
SCHEMA = pa.schema([("speaker", pa.int32()), ("audio", AUDIO)])


def record(rng, rate=16000):
    time = np.arange(rng.integers(rate, 2 * rate)) / rate
    wave = np.sin(2 * np.pi * rng.uniform(100, 300) * time) + rng.normal(0, 0.05, len(time))
    return {"samples": (wave * 9000).astype("int16").tobytes(), "rate": rate}


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        rows = 0
        for number in range(2600):
            notes = [{"speaker": number % 30, "audio": record(rng)} for _ in range(2)]
            table = pa.Table.from_pylist(notes, schema=SCHEMA)
            pq.write_table(table, Path(folder) / f"speaker{number % 30}.parquet")
            rows += table.num_rows
    print("notes written:", rows)


if __name__ == "__main__":
    main()
