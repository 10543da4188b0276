"""Runs a script with a stand-in for `torch.cuda`: real values on CPU tensors, and made-up times.

An operator counts as a kernel, whose time tells how L2 was left. UG_STAND_IN_PEER_CUPTI is the
library that gets their records. UG_STAND_IN_TORCH picks a fault:

  lossy      CUPTI drops some records, and loses others unawares
  timeless   every record, and every event, has a time of 0
  hang       the first matrix product never returns
  no-replay  a graph does not hold ug-tune's launches
"""

import contextlib
import ctypes
import functools
import os
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode

import ug_tune
from ug_tune import _torch

FAULT = os.environ.get("UG_STAND_IN_TORCH")
L2_BYTES = 64 << 10
# Far apart, so that a test can tell which of them a reported time is.
KERNEL_NS = {"clean": 40_000, "dirty": 70_000, "warm": 4_000}
LAUNCH_NS = 3_000
KERNELS = {"add", "mm", "softmax", "_softmax", "silu", "mul_", "sum", "zero_"}
KERNELS |= {"scaled_dot_product_attention"}


class Gpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.cupti = ctypes.CDLL(os.environ["UG_STAND_IN_PEER_CUPTI"])
        self.now, self.l2, self.launches = 1, "warm", 0
        self.running = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        args = ["cpu" if isinstance(a, str) and a == "cuda" else a for a in args]
        kwargs = kwargs or {}
        if kwargs.get("device") == "cuda":
            kwargs["device"] = "cpu"
        name = getattr(function, "__name__", "").partition(".")[0]
        if name in KERNELS:
            self.launch(name, args[0])
        return function(*args, **kwargs)

    def launch(self, name, operand):
        while FAULT == "hang" and name == "mm":
            time.sleep(1)
        start = self.now + LAUNCH_NS
        self.now = start + KERNEL_NS[self.l2]
        self.running.append((name, start, self.now))
        if operand.nbytes > L2_BYTES and name in ("zero_", "sum"):
            self.l2 = "dirty" if name == "zero_" else "clean"
        else:
            self.l2 = "warm"

    def synchronize(self):
        for name, start, end in self.running:
            self.launches += 1
            if FAULT == "lossy" and self.launches % 7 == 0:
                name = ""
            if FAULT == "lossy" and self.launches % 11 == 0:
                continue
            times = (0, 0) if FAULT == "timeless" else (start, end)
            self.cupti.StandInKernel(lasting(name), *map(ctypes.c_uint64, times))
        self.running.clear()


@functools.cache
def lasting(name):
    return name.encode()


GPU = Gpu()


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.at = 0 if FAULT == "timeless" else GPU.now

    def elapsed_time(self, end):
        assert not GPU.running, "the events must have passed"
        return (end.at - self.at) / 1e6


class Graph(list):
    def replay(self):
        for launch in self if FAULT != "no-replay" else []:
            launch()


@contextlib.contextmanager
def capture(graph):
    call = _torch.TorchCaller.call
    (launch,) = call.__defaults__
    call.__defaults__ = (lambda *arguments: graph.append(functools.partial(launch, *arguments)),)
    try:
        yield
    finally:
        call.__defaults__ = (launch,)


def install():
    vars(torch.cuda).update(
        is_available=lambda: True,
        synchronize=GPU.synchronize,
        get_device_properties=lambda _: SimpleNamespace(L2_cache_size=L2_BYTES),
        empty_cache=lambda: None,
        _sleep=lambda _: None,
        Stream=object,
        stream=contextlib.nullcontext,
        Event=Event,
        CUDAGraph=Graph,
        graph=capture,
    )
    # Tracing would take the pretence for a GPU at its word.
    torch.compile = lambda function, **_: function
    torch.version.cuda = "0.0"
    load, tune = ctypes.CDLL, ug_tune.tune
    ctypes.CDLL = lambda name, *rest: GPU.cupti if name == "libcupti.so.0" else load(name, *rest)
    ug_tune.tune = lambda source, _device, *rest, **named: tune(source, "cpu", *rest, **named)


if __name__ == "__main__":
    install()
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    with GPU:
        runpy.run_path(sys.argv[0], run_name="__main__")
