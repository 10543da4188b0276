import os
import signal
import sys
import threading
import time
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from conftest import ROOT, run

import ug_tune

AXPY = """size N = 4
kernel axpy(a: f32, x: f32[2, N], y: f32[N]) -> (z: f32[2, N]) {
  axis r: 2, i: N
  z[r, i] = a * x[r, i] - y[i]
}"""
MATMUL = ROOT / "bench/workloads/matmul.ug"
X = np.arange(8, dtype=np.float32).reshape(2, 4)
Y = np.ones(4, np.float32)


def tune(source, **options):
    return ug_tune.tune(source, "cpu", **{"trials": 1} | options)


def test_takes_inputs_by_position_or_name_and_fills_out():
    assert ug_tune.lookup(AXPY, "cpu") is None
    axpy = tune(AXPY)
    np.testing.assert_array_equal(axpy(2, X, Y), 2 * X - 1)
    out = np.zeros_like(X)
    assert axpy(np.float32(3), y=Y, x=X, out=out) is out
    np.testing.assert_array_equal(out, 3 * X - 1)
    assert ug_tune.lookup(AXPY, "cpu").info.schedule == axpy.info.schedule
    assert ug_tune.cache.entries("axpy")[0]["key"] == axpy.info.key
    assert ug_tune.cache.show("axpy")[0]["history"][0]["outcome"] == "ok"
    assert ug_tune.cache.stats(device="no such")["entries"] == 0


def test_one_source_serves_several_types(tmp_path):
    source = tmp_path / "scaled.ug"
    source.write_text(
        "type W = f32\nconst K = 2\nfn scaled(v) = K * f32(v)\n"
        "kernel k(w: W[4]) -> (y: f32[4]) {\naxis i: 4\ny[i] = scaled(w[i])\n}"
    )
    kernel = ug_tune.compile(source, "cpu", define={"W": "i8", "K": 0.5})
    assert kernel(np.arange(8, dtype=np.int8)[::2]).tolist() == [0, 1, 2, 3]
    assert "w: bf16[4]" in run("ug-tune", "show", source, "--as", "kernel", "-D", "W=bf16")
    with pytest.raises(ValueError, match="no type or constant `V`"):
        ug_tune.compile(source, "cpu", define={"V": "i8"})


def test_wrong_arguments_are_named():
    axpy = tune(AXPY)
    frozen = np.zeros_like(X)
    frozen.flags.writeable = False
    shifted = np.zeros(33, np.uint8)[1:].view(np.float32).reshape(2, 4)
    for arguments, out, error, message in [
        ((1, X), None, TypeError, r"takes the inputs \(a, x, y\)"),
        ((1, X.astype(float), Y), None, TypeError, "`x` holds float64, and needs float32"),
        ((1, X.astype(">f4"), Y), None, TypeError, "`x` holds >f4"),
        ((1, X, [1, 2, 3, 4]), None, TypeError, "`y` is a list"),
        ((1, X, None), None, TypeError, "`y` is a NoneType"),
        ((1, X.T, Y), None, ValueError, r"`x` has the shape \(4, 2\)"),
        ((1, shifted, Y), None, ValueError, "`x` must start at a multiple of 4"),
        (("1", X, Y), None, TypeError, "`a` needs a number"),
        ((1, X, Y), frozen, ValueError, "`z` must be writable"),
        ((1, X, Y), X, ValueError, "`z` overlaps `x`"),
    ]:
        with pytest.raises(error, match=message):
            axpy(*arguments, out=out)


def test_bad_sources_and_options_are_named():
    for source, options, error, message in [
        ("missing.ug", {}, ValueError, "missing.ug: No such file"),
        ("kernel k() -> (y: f32[2]) {\n y[2] = 1\n}", {}, ValueError, ":2:4:"),
        (AXPY, {"sizes": {"Q": 1}}, ValueError, "Q"),
        (AXPY, {"trails": 1}, TypeError, "unknown option `trails`"),
        (AXPY, {"threads": -1}, ValueError, "`threads` cannot be -1"),
    ]:
        with pytest.raises(error, match=message):
            tune(source, **options)


def test_several_outputs_in_place_partly_written_and_aligned():
    kernel = tune(
        """kernel k(x: i32[3], n: i32) -> (x: i32[3], y: bool[300]) {
          axis i: 3
          x[i] = x[i] + n
          y[2 * i] = x[i] > 0
        }""",
        align=128,
    )
    room = np.zeros(64, np.int32)
    x = room[-room.ctypes.data % 128 // 4 :][:3]
    x[:] = [1, 0, 5]
    same, y = kernel(x, 10)
    assert same is x and x.tolist() == [11, 10, 15]
    assert np.flatnonzero(y).tolist() == [0, 4]


def test_ugs_ssa_takes_flat_buffers_of_any_shape():
    center = tune(ROOT / "examples/center_rows.json", grid=2, block=64)
    x = np.arange(192, dtype=np.float32).reshape(3, 64)
    np.testing.assert_array_equal(center(x), (x - x.mean(1, keepdims=True))[:2].ravel())
    with pytest.raises(ValueError, match="needs at least 128"):
        center(x[0])
    with pytest.raises(ValueError, match="`arg0` must be contiguous"):
        center(x.T)


def test_a_background_search_replaces_the_default():
    axpy = tune(AXPY, sizes={"N": 5}, wait=False)
    assert axpy(2, np.ones((2, 5), np.float32), np.ones(5, np.float32)).sum() == 10
    assert axpy.wait() and axpy.info.tuned


def test_progress_shows_and_ctrl_c_keeps_the_best(capsys, monkeypatch):
    sizes = {"M": 64, "N": 64, "K": 64}
    tune(MATMUL, sizes=sizes, trials=3, progress=True)
    assert "\rug-tune: " in capsys.readouterr().err

    def update(bundle, raw):
        if "timed" in bundle["text/plain"]:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    notebook = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=True),
        display=SimpleNamespace(display=lambda *_, **__: SimpleNamespace(update=update)),
    )
    monkeypatch.setitem(sys.modules, "IPython", notebook)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        tune(MATMUL, sizes=sizes | {"M": 80}, trials=0, budget=600)
    while run("ug-tune", "jobs"):
        time.sleep(0.05)
    assert ug_tune.cache.stats("matmul")["partial"] == 1


def test_the_daemon_answers_health_checks():
    run("ug-tune", "devices")
    with grpc.insecure_channel(f"unix://{os.environ['UG_TUNE_HOME']}/ug-tuned.sock") as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        serving = b"\x08\x01"
        assert check(b"") == check(b"\x0a\x16ugtune.v1.TunerService") == serving
