import sys
from types import SimpleNamespace

import pytest
import torch
from conftest import ROOT, run

import ug_tune
from ug_tune import _torch

SCALE = """kernel scale(x: bf16[3, 4], k: f32) -> (y: bf16[3, 4]) {
  axis r: 3, c: 4
  y[r, c] = bf16(f32(x[r, c]) * k)
}"""
STEP = """kernel step(w: f32[4], g: f32[4]) -> (w: f32[4], norm: f32[]) {
  axis i: 4
  w[i] = w[i] - g[i]
  norm[] = sum[i](g[i] * g[i])
}"""
X = torch.arange(12, dtype=torch.bfloat16).view(3, 4)


def tune(source):
    return ug_tune.tune(source, "cpu", trials=1)


def test_runs_on_tensors_and_names_what_is_wrong():
    scale = tune(SCALE)
    out = torch.empty_like(X)
    assert scale(X, 2, out=out) is out and out._version == 1
    assert torch.equal(out, 2 * X) and torch.equal(scale(X, 0.5), X / 2)
    for x, error, message in [
        (X.float(), TypeError, "`x` holds torch.float32"),
        (X.view(4, 3), ValueError, "`x` has the shape"),
        (X.to("meta"), ValueError, "`x` is on meta"),
    ]:
        with pytest.raises(error, match=message):
            scale(x, 2)


def test_operators_trace_whole_and_declare_what_they_change():
    scale, step = tune(SCALE).torch_op(), tune(STEP).torch_op()
    torch.library.opcheck(scale, (X, 2.0))
    torch.library.opcheck(step, (torch.ones(4), torch.ones(4)))

    @torch.compile(fullgraph=True, backend="aot_eager")
    def both(w, x):
        return step(w, scale(x.T, 2.0)[0].float()) + 1

    w = torch.zeros(4)
    assert both(w, X.T.contiguous()) == 57
    assert w.tolist() == [0, -2, -4, -6]


def test_takes_views_at_any_size_and_traces_one_graph_for_all_sizes():
    pool = tune(
        """size T = 8 in 2..65
        kernel pool(x: f32[T, 4]) -> (y: f32[T / 2, 4]) {
          axis t: T / 2, c: 4
          y[t, c] = x[2 * t, c] + x[2 * t + 1, c]
        }"""
    )
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    operator = pool.torch_op()
    traced = torch.compile(lambda x: operator(x), fullgraph=True, dynamic=True, backend=backend)
    for t in (6, 9, 64):
        x = torch.randn(4, t).T
        expected = x[: t - 1 : 2] + x[1::2]
        out = torch.zeros(t // 2, 8)
        pool(x, out=out[:, 1::2])
        assert torch.equal(out[:, 1::2], expected) and not out[:, ::2].any()
        assert torch.equal(traced(x), expected)
    assert len(graphs) == 1
    torch.library.opcheck(operator, (torch.ones(7, 4),))


def test_a_gpu_kernel_gets_the_current_stream_of_its_tensors_device(monkeypatch):
    """With no GPU here, this stops at the native call, which library_test.cc takes from there."""
    device = torch.device("cuda", 1)
    launches = []

    class OnGpu(torch.Tensor):
        is_cuda = True

    OnGpu.device = device
    monkeypatch.setattr(torch.cuda, "current_stream", {device: SimpleNamespace(cuda_stream=77)}.get)
    info = tune(SCALE).info
    caller = _torch.TorchCaller(None, ug_tune.Info(**vars(info) | {"on_gpu": True}))
    x, y = X.as_subclass(OnGpu), X.clone().as_subclass(OnGpu)
    caller.call([x, 2, y], lambda _, *rest: launches.append(rest))
    assert launches == [([x.data_ptr(), 2, y.data_ptr()], 77, 1, 0, 0)]
    with pytest.raises(ValueError, match="`y` is on cpu, and the kernel runs on cuda:1"):
        caller.call([x, 2, X])


def test_the_gpt2_example_matches_pytorch(monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    example = ROOT / "examples/gpt2_block.py"
    assert "ug-tune" in run(sys.executable, example, "--tokens=40", "--budget=0", "--rounds=1")
