"""Compute channel statistics over image shards that are delivered as tar archives."""

import io
import tarfile

import fsspec
import numpy as np


def receive_shard(rng, images=24):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for index in range(images):
            payload = rng.normal(120, 30, (64, 64, 3)).clip(0, 255).astype(np.uint8).tobytes()
            member = tarfile.TarInfo(f"images/{index:03d}.rgb")
            member.size = len(payload)
            archive.addfile(member, io.BytesIO(payload))
    stream.seek(0)
    return stream


def shard_mean(stream):
    files = fsspec.filesystem("tar", fo=stream)
    images = [np.frombuffer(files.cat(name), np.uint8).reshape(-1, 3) for name in files.find("images")]
    return np.concatenate(images).mean(axis=0)


def main():
    rng = np.random.default_rng(0)
    total, shards = np.zeros(3), 1100
    for _ in range(shards):
        total += shard_mean(receive_shard(rng))
    print("channel means:", total / shards)


if __name__ == "__main__":
    main()
