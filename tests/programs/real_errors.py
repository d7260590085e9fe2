"""Make real libraries fail, and print what the probe would report. No request can be granted, so none takes memory."""

import concurrent.futures
import json
import types

import numpy
import torch

from leakrepro.probe.program.failure import report_failure

SIDE = 1 << 25


def in_numpy(*_):
    numpy.ones((SIDE, SIDE))


def in_arrow():
    import pyarrow

    pyarrow.allocate_buffer(SIDE * SIDE * 32)


def in_torch(*_):
    torch.ones(SIDE, SIDE)


def in_jax():
    import jax

    with jax.default_device(jax.devices("cpu")[0]):
        jax.numpy.ones((SIDE, SIDE)).block_until_ready()


def in_tensorflow():
    import tensorflow as tf

    with tf.device("CPU"):
        tf.ones((SIDE, SIDE))


def in_a_tensorflow_graph():
    import tensorflow as tf

    with tf.device("CPU"):
        tf.function(lambda side: tf.random.normal((side, side)))(tf.constant(SIDE))


def in_a_loader():
    list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=in_numpy))


def gpus_in_a_loader():
    def collate(batch):
        raise torch.OutOfMemoryError("Allocation on device")

    list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate))


def in_a_pool():
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        pool.submit(in_torch).result()


def large_message():
    import grpc

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    reply = grpc.unary_unary_rpc_method_handler(lambda request, context: bytes(5 << 20))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", {"get": reply})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            channel.unary_unary("/test/get")(b"")
    finally:
        server.stop(None)


def failure_of(program):
    sent = {"event": "failed", "pid": 1, "time": 0}
    try:
        program()
    except Exception as error:
        report_failure(types.SimpleNamespace(send=lambda event, **fields: sent.update(fields)), error)
    return sent


# Those that fork come first, before any library has started its threads.
PROGRAMS = [in_a_loader, gpus_in_a_loader, in_a_pool, in_numpy, in_arrow, in_torch, in_jax, in_tensorflow]
PROGRAMS += [in_a_tensorflow_graph, large_message]
print(json.dumps({program.__name__: failure_of(program) for program in PROGRAMS}))
