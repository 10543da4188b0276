"""Tunes many kernels on a Ray cluster. Each node needs ug_tune and a compiler."""

import os
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from . import cache
from ._cli import PROGRAMS, objects, run
from ._tuning import Sizes, Source, is_path, size_value

__all__ = ["tune"]


@dataclass
class _Task:
    file_name: str
    contents: bytes
    flags: list[str]
    name: str = ""
    losses: int = 0

    def command(self, verb: str, *flags: str, server: str) -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / self.file_name
            path.write_bytes(self.contents)
            chosen = ["-k", self.name] if self.name else []
            return objects(
                run(verb, str(path), "--json", *chosen, *self.flags, *flags, server=server)
            )


class _DeviceWorker:
    """A daemon with a cache of its own. Ray shows it just the GPU that it was given."""

    def __init__(self, known: str) -> None:
        self._home = tempfile.TemporaryDirectory(prefix="ug-tune-")
        self._socket = f"{self._home.name}/ug-tuned.sock"
        # setpriv ends the daemon if this process is killed.
        self._daemon = subprocess.Popen(
            ["setpriv", "--pdeathsig", "INT", PROGRAMS / "ug-tuned", "--quiet"],
            env=os.environ | {"UG_TUNE_HOME": self._home.name},
        )
        while self._daemon.poll() is None and not Path(self._socket).exists():
            time.sleep(0.02)
        cache.import_text(known, server=self._socket)

    def ready(self) -> None:
        pass

    def tune(self, task: _Task, flags: list[str]) -> tuple[dict[str, Any], str]:
        try:
            result = task.command("tune", *flags, server=self._socket)[0]
        except RuntimeError:
            if self._daemon.poll() is not None:
                ray.actor.exit_actor()
            raise
        # A graph has no entry of its own.
        entries = [part for part in result.get("parts", [result]) if part.get("state") != "missing"]
        text = "".join(
            cache.export_text(entry["key"], device=result["device"], server=self._socket)
            for entry in entries
        )
        return result | {"node": ray.get_runtime_context().get_node_id()}, text

    def close(self) -> None:
        self._daemon.terminate()
        self._daemon.wait()
        self._home.cleanup()


def _size_flag(name: str, size: int | range) -> str:
    value = size_value(name, size)
    return f"-D{name}={value[0]}..{value[1]}" if isinstance(value, tuple) else f"-D{name}={value}"


def _tasks(kernels: Iterable[Source | tuple[Source, Sizes]], server: str) -> list[_Task]:
    """One for each kernel of each source. All are validated before any is tuned."""
    tasks = []
    for kernel in kernels:
        source, sizes = kernel if isinstance(kernel, tuple) else (kernel, {})
        flags = [_size_flag(name, size) for name, size in sizes.items()]
        if is_path(source):
            whole = _Task(Path(source).name, Path(source).read_bytes(), flags)
        else:
            whole = _Task("kernel.ug", str(source).encode(), flags)
        for shown in whole.command("show", "--as", "kernel", server=server):
            tasks.append(_Task(whole.file_name, whole.contents, flags, shown["name"]))
    return tasks


def _join_cluster() -> None:
    """It starts none, since Ray's dashboard process would ask cloud services where it is."""
    if ray.is_initialized():
        return
    try:
        ray.init(address="auto")
    except ConnectionError as failure:
        raise RuntimeError(
            "no Ray cluster is running: start one with `ray start --head` or `ray.init()`, "
            "or set RAY_ADDRESS"
        ) from failure


def _devices(device: str) -> list[tuple[str, dict[str, Any]]]:
    """For each device in the cluster: its kind, and what to ask of Ray for it."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    gpus = device == "cuda" or (device == "auto" and any(n["Resources"].get("GPU") for n in nodes))
    found = []
    for node in nodes:
        place = {"scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)}
        if gpus:
            count = int(node["Resources"].get("GPU", 0))
            found += [("cuda", place | {"num_gpus": 1, "num_cpus": 0})] * count
        elif cpus := node["Resources"].get("CPU"):
            # All of them: anything else on the node would disturb the timing.
            found.append(("cpu", place | {"num_cpus": cpus}))
    return found


def tune(
    kernels: Iterable[Source | tuple[Source, Sizes]],
    device: str = "auto",
    budget: float = 20,
    *,
    trials: int = 0,
    tf32: bool = False,
    retries: int = 3,
    server: str = "",
) -> list[dict[str, Any]]:
    """Tunes each kernel once, on whichever device is free, and merges the winners into the cache.

    A kernel is a path or notation text, or a pair of that and its sizes. `device` is "cpu", "cuda"
    or "auto". The results are as `ug-tune tune --json` gives them, in order, with Ray's `node`.
    A kernel whose worker is lost is tried again elsewhere, `retries` times. If any fails, this
    raises once the others are done and merged.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"the device must be auto, cpu or cuda, not `{device}`")
    tasks = _tasks(kernels, server)
    _join_cluster()
    devices = _devices(device)
    if not devices:
        raise RuntimeError(f"the cluster has no {device} device")
    flags = ["--device", devices[0][0], "--budget", f"{budget}s"]
    flags += (["--trials", str(trials)] if trials else []) + (["--tf32"] if tf32 else [])
    known = ray.put(cache.export_text(server=server))
    workers = [ray.remote(_DeviceWorker).options(**asked).remote(known) for _, asked in devices]

    waiting = deque(range(len(tasks)))
    # A worker gets no kernel until it has started: Ray may be using its device for other work.
    calls: dict[Any, tuple[Any, int | None]] = {w.ready.remote(): (w, None) for w in workers}
    idle: list[Any] = []
    results: dict[int, dict[str, Any]] = {}
    failures: list[str] = []
    try:
        while len(results) + len(failures) < len(tasks):
            while idle and waiting:
                worker, number = idle.pop(), waiting.popleft()
                calls[worker.tune.remote(tasks[number], flags)] = (worker, number)
            if not calls:
                raise RuntimeError(f"every worker was lost, with {len(waiting)} kernels left")
            done = ray.wait(list(calls))[0][0]
            worker, index = calls.pop(done)
            try:
                answer = ray.get(done)
            except (ray.exceptions.RayActorError, ray.exceptions.ActorUnschedulableError) as loss:
                if index is not None:
                    tasks[index].losses += 1
                    if tasks[index].losses > retries:
                        failures.append(f"{tasks[index].name}: {loss}")
                    else:
                        waiting.appendleft(index)
                continue
            except ray.exceptions.RayTaskError as failure:
                failures.append(f"{tasks[index or 0].name}: {failure.cause}")
            else:
                if index is not None:
                    results[index] = answer[0]
                    cache.import_text(answer[1], server=server)
            idle.append(worker)
    finally:
        if idle:
            ray.wait([worker.close.remote() for worker in idle], num_returns=len(idle), timeout=15)
        for worker in workers:
            ray.kill(worker)
    if failures:
        raise RuntimeError("some kernels failed:\n" + "\n".join(failures))
    return [results[number] for number in range(len(tasks))]
