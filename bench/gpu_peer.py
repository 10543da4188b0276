"""Times workloads in PyTorch for scripts/gpu-check: a line of JSON out for each line in.

Times are taken as ours are: the summed kernel times of CUPTI's serial records, from a cold L2.
"""

import functools
import json
import os
import statistics
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import peers
import torch
from cupti import Cupti, CuptiError
from torch.nn.attention import SDPBackend, sdpa_kernel
from workloads import Parameter

SAMPLES, MOST_TRIES = 9, 30
LONGEST_NAME = 160
# As in device/cuda/cuda_device.cc.
FLUSHED_L2S = 3
Call = Callable[[], Any]
# PyTorch's own choice among these is not always the fastest.
ATTENTION_BACKENDS = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
]


@functools.cache
def the_cupti() -> Cupti:
    return Cupti(torch.version.cuda.split(".")[0])


def make_flush() -> Call:
    """The read evicts what the write left dirty, so that no kernel pays for write-backs."""
    words = FLUSHED_L2S * torch.cuda.get_device_properties(0).L2_cache_size // 4
    buffer = torch.zeros(words, device="cuda")
    return lambda: (buffer.zero_(), buffer.sum())


def time_by_cupti(call: Call, flush: Call) -> dict[str, Any]:
    """CUPTI can also lose records unawares, so only samples with the usual kernels count."""
    cupti = the_cupti()
    samples: dict[tuple[str, ...], list[float]] = defaultdict(list)
    with cupti.recording():
        for _ in range(MOST_TRIES):
            flush()
            torch.cuda.synchronize()
            cupti.collect()
            call()
            torch.cuda.synchronize()
            if not (records := cupti.collect()):
                continue
            names = tuple(sorted(record.name[:LONGEST_NAME] for record in records))
            samples[names].append(sum(record.nanoseconds for record in records) / 1e3)
            if len(samples[names]) == SAMPLES:
                time_us = statistics.median(samples[names])
                return {"time_us": time_us, "timer": "cupti", "kernels": names}
    raise CuptiError(f"CUPTI gave no {SAMPLES} whole samples in {MOST_TRIES}")


def time_by_events(call: Call, flush: Call) -> dict[str, Any]:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times = []
    for _ in range(SAMPLES):
        flush()
        start.record()
        call()
        end.record()
        torch.cuda.synchronize()
        times.append(1e3 * start.elapsed_time(end))
    if not statistics.median(times) > 0:
        raise RuntimeError("events gave a time of 0")
    return {"time_us": statistics.median(times), "timer": "events", "kernels": []}


def time_call(call: Call, flush: Call, timer: str) -> dict[str, Any]:
    # The first calls compile, and choose among algorithms.
    for _ in range(3):
        call()
    torch.cuda.synchronize()
    if timer != "cupti":
        return time_by_events(call, flush)
    try:
        return time_by_cupti(call, flush)
    except CuptiError as error:
        return time_by_events(call, flush) | {"fallback": str(error)}


def time_fastest_attention(call: Call, flush: Call, timer: str) -> dict[str, Any]:
    found = []
    for backend in ATTENTION_BACKENDS:
        with sdpa_kernel(backend):
            try:
                call()
            except RuntimeError:
                continue  # It does not take these types or sizes, or this GPU.
            found.append(time_call(call, flush, timer) | {"backend": backend.name})
    if not found:
        raise RuntimeError("no backend of attention runs")
    return min(found, key=lambda timed: (timed["timer"] != timer, timed["time_us"]))


def measure(name: str, parameters: list[dict[str, Any]], compiled: bool, timer: str) -> Any:
    described = [Parameter(**parameter) for parameter in parameters]
    arguments = [peers.make_argument(parameter, "cuda") for parameter in described]
    call, flush = peers.bind(name, described, arguments, compiled), make_flush()
    has_backends = getattr(peers, name) is peers.attention and not compiled
    return (time_fastest_attention if has_backends else time_call)(call, flush, timer)


def main() -> None:
    # Whatever else prints must not come between the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} finds none")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    for line in sys.stdin:
        answer = {"torch": torch.__version__, "python": sys.version_info[:2]}
        try:
            if request := json.loads(line):
                answer |= measure(**request)
                # The searches need the memory.
                torch.cuda.empty_cache()
        except Exception as error:
            gist = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            answer["error"] = traceback.format_exc() + gist
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
