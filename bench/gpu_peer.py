"""Prints PyTorch's GPU times for one workload as JSON. scripts/gpu-check starts it.

They are taken as ours are: the summed kernel times that CUPTI records, from a cold L2.
"""

import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peers
import torch
from torch.profiler import DeviceType, ProfilerActivity, profile
from workloads import Cli, kernel_arguments

SAMPLES = 7


def kernel_microseconds(call: Callable[[], Any]) -> float:
    flush = torch.empty(
        2 * torch.cuda.get_device_properties(0).L2_cache_size, dtype=torch.uint8, device="cuda"
    )
    call()
    times = []
    for _ in range(SAMPLES):
        flush.zero_()
        torch.cuda.synchronize()
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            call()
            torch.cuda.synchronize()
        times.append(
            sum(
                event.time_range.elapsed_us()
                for event in trace.events()
                if event.device_type == DeviceType.CUDA
            )
        )
    return float(statistics.median(times))


def main(bin_folder: str, name: str, sizes: str) -> None:
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    parameters = Cli(Path(bin_folder)).parameters(kernel_arguments(name, sizes))
    arguments = [peers.make_argument(parameter, "cuda") for parameter in parameters]
    times = {
        form: kernel_microseconds(
            peers.bind(name, parameters, arguments, compiled=form == "compiled")
        )
        for form in ("eager", "compiled")
    }
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
