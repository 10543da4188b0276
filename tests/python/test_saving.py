"""Kernels that outlive their process: files, pickles and PyTorch's exported programs."""

import copy
import hashlib
import os
import pickle
import platform
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import ROOT, run

import ug_tune

MINUS = """size T = 4 in 1..65
kernel minus(x: f32[T, 3], y: f32[T, 3]) -> (z: f32[T, 3]) {
  axis t: T, c: 3
  z[t, c] = x[t, c] - y[t, c]
}"""
# The cache gives it the same key.
SWAPPED = MINUS.replace("x[t, c] - y[t, c]", "y[t, c] - x[t, c]")
X = np.arange(15, dtype=np.float32).reshape(5, 3)
BY_COLUMNS = np.asfortranarray(X * X)


@pytest.fixture(scope="module")
def minus():
    kernel = ug_tune.tune(MINUS, "cpu", trials=1)
    kernel(X, BY_COLUMNS)
    return kernel


@pytest.fixture
def no_daemon(monkeypatch):
    """Any call that needs one fails."""
    return lambda: monkeypatch.setenv("UG_TUNE_SERVER", "/nonexistent/ug-tuned.sock")


def python(program, *words):
    return run(sys.executable, "-c", textwrap.dedent(program), *map(str, words))


def test_compile_never_searches(minus):
    assert not ug_tune.compile(MINUS, "cpu").info.tuned
    assert ug_tune.compile(MINUS, "cpu", schedule="best").info.key == minus.info.key
    entries = len(ug_tune.cache.entries())
    for schedule in ("default", "best"):
        fixed = ug_tune.compile(MINUS, "cpu", {"T": 5}, schedule=schedule)
        assert not fixed.info.tuned and (fixed(X, 2 * X) == -X).all()
    assert len(ug_tune.cache.entries()) == entries
    with pytest.raises(ValueError, match="`schedule` is"):
        ug_tune.compile(MINUS, schedule="tune")


def test_a_file_has_its_sizes_and_layouts_and_needs_no_daemon(minus, tmp_path, no_daemon):
    minus.save(tmp_path / "k.ugk")
    no_daemon()
    for twin in [
        ug_tune.load(tmp_path / "k.ugk"),
        pickle.loads(pickle.dumps(minus)),
        copy.copy(minus),
        copy.deepcopy({"k": minus})["k"],
    ]:
        assert twin is not minus and twin.info == minus.info
        assert (twin(X[:2], y=2 * X[:2]) == -X[:2]).all()
        assert (twin(X[:4], np.asfortranarray(X[:4] * 3)) == -2 * X[:4]).all()
    with pytest.raises(RuntimeError, match="a new layout"):
        ug_tune.load(tmp_path / "k.ugk")(BY_COLUMNS, X)


def test_a_loaded_kernel_builds_new_layouts_where_it_can(minus):
    assert (pickle.loads(pickle.dumps(minus))(X[::-1], X) == X[::-1] - X).all()


def test_a_damaged_cut_or_newer_file_is_refused(minus, tmp_path):
    path = tmp_path / "k.ugk"
    minus.save(path)
    whole = path.read_bytes()
    places = [*range(100), *range(100, len(whole), len(whole) // 50), len(whole) - 1]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for bad in [*flipped, *(whole[:at] for at in places), whole + b"\0"]:
        path.write_bytes(bad)
        with pytest.raises(ValueError, match="k.ugk: is (not a saved kernel|damaged or cut short)"):
            ug_tune.load(path)
    # SavedKernel.result.artifact gets a field 2047.
    body = whole.partition(b"\n")[2] + b"\x0a\x05\x6a\x03\xf8\x7f\x01"
    unknown = f"ug-tune kernel 1 {hashlib.sha256(body).hexdigest()}\n".encode() + body
    for newer in (whole.replace(b"kernel 1", b"kernel 2", 1), unknown):
        path.write_bytes(newer)
        with pytest.raises(ValueError, match="saved by a newer ug-tune"):
            ug_tune.load(path)


def test_a_reader_never_sees_half_a_file(minus, tmp_path):
    path = tmp_path / "k.ugk"
    minus.save(path)
    path.chmod(0o640)
    (tmp_path / "link").symlink_to(path)
    with ThreadPoolExecutor(4) as pool:
        saves = [pool.submit(minus.save, tmp_path / name) for name in ["k.ugk", "link"] * 10]
        while not all(save.done() for save in saves):
            ug_tune.load(path)
    assert [save.exception() for save in saves] == [None] * 20
    full_disk = """
        import resource, sys, pytest, ug_tune
        kernel = ug_tune.load(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for path in sys.argv[1:]:
            pytest.raises(RuntimeError, kernel.save, path).match(f"cannot write {path}")"""
    python(full_disk, path, tmp_path / "new.ugk")
    assert sorted(os.listdir(tmp_path)) == ["k.ugk", "link"] and (tmp_path / "link").is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640 and ug_tune.load(path).info == minus.info


def test_the_first_versions_file_still_loads(minus, no_daemon):
    no_daemon()
    fixture = ROOT / "tests/data/saved-1.ugk"
    if platform.machine() != "x86_64":
        with pytest.raises(RuntimeError, match="another family of CPUs"):
            ug_tune.load(fixture)
        return
    kernel = ug_tune.load(fixture)
    assert (kernel(X, 3 * X) == -2 * X).all()
    # Programs that were exported then must still find it.
    assert kernel.torch_op().name() == minus.torch_op().name() == "ug_tune::minus_c666de8630abc900"


def test_an_operators_name_follows_from_what_it_computes(minus):
    operator = minus.torch_op()
    respelled = "# The same.\n" + MINUS.replace("x", "a").replace("aais", "axis")
    for same in (minus, pickle.loads(pickle.dumps(minus)), ug_tune.compile(respelled, "cpu")):
        assert same.torch_op() is operator
    assert torch.ops.ug_tune.minus.default is operator
    assert minus.torch_op("difference") is operator is torch.ops.ug_tune.difference.default

    swapped = ug_tune.lookup(SWAPPED, "cpu")
    narrower = ug_tune.compile(MINUS, "cpu", {"T": range(1, 9)})
    assert len({operator, swapped.torch_op(), narrower.torch_op()}) == 3
    x = torch.from_numpy(X)
    assert torch.equal(torch.ops.ug_tune.minus(x, 2 * x), -x)
    assert torch.equal(torch.ops.ug_tune.minus_1(x, 2 * x), x)
    with pytest.raises(ValueError, match="difference is taken"):
        swapped.torch_op("difference")


def test_an_exported_program_runs_the_right_kernel_in_a_new_process(minus, tmp_path, no_daemon):
    minus.torch_op()

    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.ops.ug_tune.minus(x, 3 * x)

    program = torch.export.export(Model(), (torch.ones(5, 3),))
    torch.export.save(program, tmp_path / "model.pt2")
    minus.save(tmp_path / "right.ugk")
    ug_tune.lookup(SWAPPED, "cpu").save(tmp_path / "wrong.ugk")
    no_daemon()
    elsewhere = """
        import os, sys, pytest, torch, ug_tune
        os.chdir(sys.argv[1])
        ug_tune.load("wrong.ugk").torch_op()
        pytest.raises(Exception, torch.export.load, "model.pt2")
        ug_tune.load("right.ugk").torch_op()
        print(torch.export.load("model.pt2").module()(torch.ones(5, 3)).unique().item())"""
    assert python(elsewhere, tmp_path) == "-2.0\n"


def test_a_negated_view_is_read_as_its_values(minus):
    x = torch.from_numpy(X)
    negated = torch._neg_view(x)
    assert torch.equal(minus(negated, x), -2 * x)
    assert torch.equal(minus(x, torch.complex(x, x).conj().imag), 2 * x)
    with pytest.raises(ValueError, match="`z` is an output, and cannot be a negated view"):
        minus(x, x, out=torch._neg_view(x.clone()))
    assert ug_tune.lookup(MINUS, "cpu", samples={"x": negated})


def test_no_error_advises_copying_an_output(minus):
    shifted = np.zeros(61, np.uint8)[1:].view(np.float32).reshape(5, 3)
    field = np.zeros((5, 3), "f4, u1")["f0"]
    for out in (shifted, field):
        with pytest.raises(ValueError, match="copy it"):
            minus(out, X)
        with pytest.raises(ValueError, match="`z`") as refusal:
            minus(X, X, out=out)
        assert "copy" not in str(refusal.value)


def test_a_bound_tensor_is_followed_when_its_memory_moves():
    x, y = torch.ones(5, 3), torch.zeros(5, 3)
    bound = ug_tune.compile(MINUS, "cpu").bind(x=x)
    both = bound.bind(y=y)
    # As starting a DataLoader's spawned worker does.
    x.share_memory_().fill_(3)
    assert both().eq(3).all()
    assert bound(y).eq(3).all()
    y.data = torch.ones(5, 3)
    assert both().eq(2).all()
    x.data = x.half()
    with pytest.raises(TypeError, match="`x` holds torch.float16"):
        both()
