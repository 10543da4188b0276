import json
import pickle
import re
import subprocess
import sys

import pytest
import torch
from conftest import BUILD, ROOT, run

import ug_tune

sys.path.insert(0, str(ROOT / "bench"))
import peers  # noqa: E402
import workloads  # noqa: E402

POOL = """size T = 5 in 1..40
kernel pool(x: f64[T, 3], w: f64[3], shift: f64) -> (y: f64[3], norm: f64[], top: i64[]) {
  axis t: T, c: 3
  s[t] = sum[c](x[t, c] * w[c])
  e[t] = exp(s[t] - max[t](s[t]))
  y[c] = sum[t](e[t] * sin(x[t, c] + shift)) / sum[t](e[t])
  norm[] = sqrt(sum[c](w[c] * w[c]))
  top[] = argmax[t](s[t])
}"""
APPEND = """kernel append(new: f64[2], at: i32, cache: f64[5]) -> (cache: f64[5], total: f64[]) {
  axis t: 2, s: 5
  cache[at + t] = new[t] * new[t]
  total[] = sum[s](cache[s] * cache[s])
}"""
DOUBLE = "kernel double(x: f32[4]) -> (y: f32[4]) {\n axis i: 4\n y[i] = 2 * x[i]\n}"
# PyTorch's own form works in place, or cannot be differentiated.
FORMS = {
    "adam": lambda p, g, m, v, lr: (
        p - lr * (0.9 * m + 0.1 * g) / ((0.999 * v + 0.001 * g * g).sqrt() + 1e-8),
        0.9 * m + 0.1 * g,
        0.999 * v + 0.001 * g * g,
    ),
    "linear_i8": lambda x, w, xs, ws: (x.double() @ w.double().T) * xs[:, None] * ws,
    "matvec_q4": peers.compiled_matvec_q4,
    "matvec_q8": lambda w, s, x: (w.view(*s.shape, 32) * s[..., None]).flatten(1) @ x,
}


def build(source, **choices):
    return ug_tune.compile(source, "cpu", **choices)


def leaves(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(s, dtype=torch.float64, generator=generator).requires_grad_() for s in shapes
    ]


def each(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize("name", workloads.NAMES)
def test_a_workload_matches_pytorchs_gradients(name):
    torch.manual_seed(0)
    arguments = workloads.kernel_arguments(name, "small")
    sizes = {size: int(n) for size, n in re.findall(r"-D(\w+)=(\d+)", " ".join(arguments))}
    kernel = build(arguments[0], sizes=sizes)
    parameters = workloads.Cli(BUILD / "bin").parameters(arguments)
    ours = [peers.make_argument(p, "cpu") for p in parameters if p.is_input]
    floats = [i for i, v in enumerate(ours) if torch.is_tensor(v) and v.is_floating_point()]
    theirs = list(ours)
    for i in floats:
        theirs[i] = ours[i].detach().double().requires_grad_()
        ours[i].requires_grad_()
    found = each(kernel(*(v.clone() if torch.is_tensor(v) else v for v in ours)))
    expected = each((FORMS.get(name) or getattr(peers, name))(*theirs))
    incoming = [torch.randn_like(y) for y in found]
    found = torch.autograd.grad(found, [ours[i] for i in floats], incoming)
    exact = torch.autograd.grad(expected, [theirs[i] for i in floats], incoming)
    peers.require_same(name, found, tuple(b.to(a.dtype) for a, b in zip(found, exact, strict=True)))


@pytest.mark.parametrize("as_operator", [False, True])
def test_gradcheck_passes_twice_over(as_operator):
    kernel = build(POOL)
    pool = kernel.torch_op() if as_operator else kernel

    def floats(x, w):
        return pool(x, w, 0.5)[:2]

    assert torch.autograd.gradcheck(floats, leaves((4, 3), 3))
    if not as_operator:
        assert torch.autograd.gradgradcheck(lambda *xs: floats(*xs)[0], leaves((2, 3), 3))
    assert not pool(*leaves((4, 3), 3), 0.5)[2].requires_grad


def test_only_what_is_needed_is_computed_and_views_are_taken():
    kernel = build(POOL)
    x, w = leaves((3, 6), 3)
    kernel(x.detach().T, w, 0.0)[0].sum().backward()
    expected = (x.T @ w).softmax(0) @ x.T.sin()
    torch.testing.assert_close(w.grad, torch.autograd.grad(expected.sum(), w)[0])
    used = kernel.gradient("w", given="y", save=False).backward.info.parameters
    assert [p.name for p in used] == ["x", "w", "shift", "d_y", "d_w"]
    # The unused norm has no derivative at 0.
    zero = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    kernel(x.detach().T, zero, 0.0)[0].sum().backward()
    assert zero.grad.isfinite().all()


def test_an_update_in_place_is_tracked():
    kernel = build(APPEND)

    def through(append):
        def function(new, cache):
            cache = cache.clone()
            return cache, each(append(new, 2, cache))[-1]

        return function

    for append in (kernel, kernel.torch_op()):
        assert torch.autograd.gradcheck(through(append), leaves(2, 5))
    new, cache = leaves(2, 5)
    with pytest.raises(RuntimeError, match="leaf"):
        kernel(new, 2, cache)


def test_opcheck_passes():
    torch.library.opcheck(build(POOL).torch_op(), (*leaves((4, 3), 3), 0.5))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_torch_compile_keeps_the_gradient(backend):
    double = build(DOUBLE).torch_op()
    w = torch.ones(4, requires_grad=True)
    torch.compile(lambda w: (double(w) + w).sum(), fullgraph=True, backend=backend)(w).backward()
    assert w.grad.tolist() == [3] * 4


def test_one_traced_graph_serves_every_size_and_a_bare_kernel_breaks_the_graph():
    kernel = build(POOL)
    operator = kernel.torch_op()
    whole = torch.compile(
        lambda x, w: operator(x, w, 0.5)[0].sum(), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    broken = torch.compile(lambda x, w: kernel(x, w, 0.5)[0].sum(), backend="aot_eager")
    for function, rows in [(whole, 4), (whole, 9), (broken, 4)]:
        x, w = leaves((rows, 3), 3)
        expected = ((x @ w).softmax(0) @ (x + 0.5).sin()).sum()
        found = torch.autograd.grad(function(x, w), [x, w])
        torch.testing.assert_close(found, torch.autograd.grad(expected, [x, w]))


def test_gradients_are_tuned_and_cached_like_their_kernel():
    text = DOUBLE.replace("2 * x[i]", "x[i] * x[i]")
    assert not build(text).gradient().backward.info.tuned
    tuned = ug_tune.tune(text, "cpu", trials=1)
    x = torch.ones(4, requires_grad=True)
    tuned(x).sum().backward()
    assert x.grad.tolist() == [2] * 4
    assert ug_tune.lookup(ug_tune.grad(text), "cpu") is not None
    assert pickle.loads(pickle.dumps(tuned)).gradient().backward.info.cached


def test_what_has_no_gradient_is_a_clear_error():
    x, w, shift = leaves((4, 3), 3, ())
    kernel = build(POOL)
    with pytest.raises(ValueError, match=r"declare it as `shift: f64\[\]`"):
        kernel(x, w, shift)
    with pytest.raises(ValueError, match="`out` cannot be given"):
        build(DOUBLE)(torch.ones(4, requires_grad=True), out=torch.empty(4))
    with pytest.raises(ValueError, match="`pool` has no input `y`"):
        kernel.gradient("y")
    with pytest.raises(TypeError, match="`x` holds torch.float32"):
        kernel(x.float(), w, 0.0)


def test_the_cli_prints_a_file_that_it_reads_again(tmp_path):
    (tmp_path / "pool.ug").write_text(POOL)
    text = run("ug-tune", "grad", "pool.ug", cwd=tmp_path)
    assert text == ug_tune.grad(POOL)
    assert "shift: f64, d_y: f64[3], d_norm: f64[]) -> (d_x: f64[T, 3], d_w: f64[3])" in text
    both = run("ug-tune", "grad", "pool.ug", "--save", "--wanted=w", "--given=y", cwd=tmp_path)
    (tmp_path / "both.ug").write_text(both)
    run("ug-tune", "check", "both.ug", "--device=emu", "--schedules=0", cwd=tmp_path)
    again = json.loads(run("ug-tune", "grad", "both.ug", "-k", "pool_grad", "--json", cwd=tmp_path))
    assert again["gradients"]["d_w"] == "d_d_w"
    refused = subprocess.run(
        ["ug-tune", "grad", "pool.ug", "--given=top"],
        cwd=tmp_path,
        capture_output=True,
        check=False,
    )
    assert refused.returncode == 2 and b"`top` holds i64" in refused.stderr


def test_the_example_learns():
    output = run(sys.executable, ROOT / "examples/train_spirals.py", "--budget=0")
    assert float(re.search(r"([\d.]+)%", output)[1]) > 95
