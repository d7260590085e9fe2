"""A real distributed PyTorch job, on the loopback address."""

import socket
import sys

_TRAIN = """
    import time, torch
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters())
    kept = []
    for step in range(300):
        model(torch.ones(8)).sum().backward()
        optimizer.step()
        time.sleep(0.005)
        if torch.distributed.get_rank() == {rank}:
            kept.append(torch.ones({floats}))
    torch.distributed.destroy_process_group()
"""


def leaking_on(rank, bytes_per_step):
    return _TRAIN.format(rank=rank, floats=bytes_per_step // 4)


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
