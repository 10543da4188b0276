"""Kernels inside programs that fork, and that have their own ideas about threads."""

import json
import multiprocessing
import os
import signal
import sys
import threading

import numpy as np
import pytest
import torch
from conftest import run

import ug_tune

ROWS = """size N = 512
kernel rows(x: f32[N, 1024]) -> (y: f32[N, 1024]) {
  axis r: N, c: 1024
  y[r, c] = 2 * x[r, c] + 1
}"""
X = np.arange(512 * 1024, dtype=np.float32).reshape(512, 1024)
CORES = os.sched_getaffinity(0)
PATIENCE_S = 200


@pytest.fixture(scope="module")
def rows():
    kernel = ug_tune.compile(ROWS, "cpu")
    if "threads" not in kernel.info.schedule:
        pytest.skip("it needs two cores")
    return kernel


def check(kernel, x=X):
    assert np.array_equal(kernel(x), 2 * x + 1)


def in_a_forked_child(action):
    def limited():
        signal.alarm(PATIENCE_S)
        action()

    child = multiprocessing.get_context("fork").Process(target=limited)
    child.start()
    child.join()
    assert child.exitcode == 0


class Images(torch.utils.data.Dataset):
    def __init__(self, kernel):
        self.kernel = kernel

    def __len__(self):
        return 3

    def __getitem__(self, i):
        torch.set_num_threads(len(CORES))  # A worker starts with one.
        return self.kernel(torch.from_numpy(X + i))[:2, :2].numpy().copy()


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loaders_workers_call_a_kernel(rows, start):
    for _ in range(100):
        torch.from_numpy(X).exp()
        rows(X)
    loader = torch.utils.data.DataLoader(
        Images(rows), None, num_workers=1, multiprocessing_context=start, timeout=PATIENCE_S
    )
    assert [y.tolist() for y in loader] == [(2 * (X[:2, :2] + i) + 1).tolist() for i in range(3)]


def test_a_forked_child_reaches_the_daemon_and_leaves_its_parent_alone(rows):
    searching = ug_tune.tune(ROWS, "cpu", budget=600, sizes={"N": 16}, wait=False)

    def child():
        nonlocal searching
        assert ug_tune.lookup(ROWS, "cpu", {"N": 3}) is None
        check(rows, np.asfortranarray(X))
        with pytest.raises(ValueError, match="`z`"):
            ug_tune.lookup(ROWS.replace("+ 1", "+ z"), "cpu")
        check(searching, X[:16])
        with pytest.raises(RuntimeError, match="started before a fork"):
            searching.wait()
        # This one joins the parent's job, and lets go of it.
        assert not ug_tune.tune(ROWS, "cpu", budget=600, sizes={"N": 16}, wait=False).wait(0)
        del searching
        # As a program that makes itself a daemon does.
        os.closerange(0, 1024)
        check(ug_tune.compile(ROWS, "cpu", {"N": 2}), X[:2])

    try:
        in_a_forked_child(child)
        assert not searching.wait(0)
        assert ug_tune.lookup(ROWS, "cpu", {"N": 3}) is None
    finally:
        run("ug-tune", "cancel", "--all")


def test_a_forked_child_tunes_and_exits_as_a_program_does(rows):
    program = """
import os, sys, ug_tune
first = ug_tune.tune(sys.argv[1], "cpu", sizes={"N": 4}, trials=1, wait=False)
if os.fork() == 0:
    assert ug_tune.tune(sys.argv[1], "cpu", sizes={"N": 5}, trials=1).info.tuned
    later = ug_tune.tune(sys.argv[1], "cpu", sizes={"N": 6}, trials=1, wait=False)
    assert later.wait() and later.info.tuned
    sys.exit()
assert os.wait()[1] == 0
assert first.wait() and ug_tune.lookup(sys.argv[1], "cpu", {"N": 5})
"""
    run(sys.executable, "-c", program, ROWS, timeout=PATIENCE_S)


def new_threads(call):
    before = set(os.listdir("/proc/self/task"))
    call()
    return set(os.listdir("/proc/self/task")) - before


def test_follows_torch_set_num_threads_in_every_thread(rows):
    def child():
        torch.set_num_threads(1)
        found = [new_threads(lambda: rows(X))]
        other = threading.Thread(target=lambda: found.append(new_threads(lambda: rows(X))))
        other.start()
        other.join()
        assert found == [set(), set()]
        torch.set_num_threads(2)
        assert len(new_threads(lambda: rows(X))) == 1

    in_a_forked_child(child)


def cores_of_new_threads(load, variables):
    """In a new process, for one call of the `kernel` that `load` defines."""
    program = f"""
import ctypes, os, numpy, ug_tune
{load}
x = numpy.ones((512, 1024), "f")
before = set(os.listdir("/proc/self/task"))
assert (kernel(x) == 3).all()
print([sorted(os.sched_getaffinity(int(t))) for t in set(os.listdir("/proc/self/task")) - before])
"""
    return json.loads(run(sys.executable, "-c", program, env=os.environ | variables))


def test_follows_openmps_variables(rows, tmp_path):
    rows.save(tmp_path / "rows.ugk")
    load = f"kernel = ug_tune.load({str(tmp_path / 'rows.ugk')!r})"
    assert cores_of_new_threads(load, {"OMP_NUM_THREADS": "1"}) == []
    bound = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "true"}
    assert cores_of_new_threads(load, bound) == [sorted(CORES)]


def test_an_export_follows_omp_num_threads(rows, tmp_path):
    (tmp_path / "rows.ug").write_text(ROWS)
    run("ug-tune", "export", "rows.ug", "--device=cpu", "--out=.", cwd=tmp_path)
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared", "rows.c"]
    for name, threads, started in [("openmp", 1, 0), ("openmp", 2, 1), ("no-openmp", 2, 0)]:
        run("cc", *flags, f"-f{name}", "-o", f"{name}.so", cwd=tmp_path)
        load = f"""def kernel(x):
    y = x.copy()
    ctypes.CDLL({str(tmp_path / f"{name}.so")!r}).rows(x.ctypes, y.ctypes)
    return y"""
        assert len(cores_of_new_threads(load, {"OMP_NUM_THREADS": str(threads)})) == started
