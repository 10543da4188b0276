import copy
import pickle

import numpy as np
import pytest

import ug_tune

LAYERS = 6
# Each layer writes a row of its cache, and then reads all of that cache.
TEXT = (
    "size T = 2 in 1..9\nkernel decode(x: f32[T, 8], at: i32[T] in 0..16"
    + "".join(f", const w{n}: f32[8, 8], k{n}: f32[16, 8]" for n in range(LAYERS))
    + ") -> (y: f32[T, 8]"
    + "".join(f", k{n}: f32[16, 8]" for n in range(LAYERS))
    + ") {\naxis t: T, c: 8, d: 8, s: 16\nx0[t, c] = x[t, c]\n"
    + "".join(
        f"p{n}[t, c] = tanh(sum[d](x{n}[t, d] * w{n}[c, d]))\nk{n}[at[t], c] = p{n}[t, c]\n"
        f"x{n + 1}[t, c] = p{n}[t, c] + max[s](after(k{n}[s, c]))\n"
        for n in range(LAYERS)
    )
    + f"y[t, c] = x{LAYERS}[t, c]\n}}"
)


def model():
    random = np.random.default_rng(0)
    weights = {f"w{n}": random.standard_normal((8, 8), np.float32) / 3 for n in range(LAYERS)}
    return weights | {f"k{n}": np.zeros((16, 8), np.float32) for n in range(LAYERS)}


def expected(x, at, state):
    for n in range(LAYERS):
        p = state[f"k{n}"][at] = np.tanh(x @ state[f"w{n}"].T)
        x = p + state[f"k{n}"].max(0)
    return x


def tokens(first, count):
    x = np.random.default_rng(first).standard_normal((count, 8), np.float32)
    return x, np.arange(first, first + count, dtype=np.int32)


@pytest.mark.parametrize("device", ["cpu", "emu:sm_90"])
def test_a_bound_model_keeps_its_cache_between_calls(device):
    kernel = ug_tune.compile(TEXT, device, schedule="best")
    assert max(part.count for part in kernel.info.parts) >= LAYERS - 1
    ours, theirs = model(), model()
    step = kernel.bind(**ours)
    assert [p.name for p in step.info.parameters] == ["x", "at", "y"]
    for x, at in [tokens(0, 5), tokens(5, 1), tokens(6, 1)]:
        np.testing.assert_allclose(step(x, at), expected(x, at, theirs), atol=1e-4)
    np.testing.assert_allclose(ours["k3"], theirs["k3"], atol=1e-4)


def test_tuning_shows_the_parts_and_a_call_gives_each_steps_time(capsys):
    kernel = ug_tune.tune(TEXT, "cpu", budget=0, progress=True)
    (tuned,) = [part for part in kernel.info.parts if part.tuned]
    assert f"`{tuned.name}`" in capsys.readouterr().err
    assert ug_tune.lookup(TEXT, "cpu").info.parts == kernel.info.parts
    steps = kernel.bind(**model()).time_steps(*tokens(0, 2))
    assert sum(step.part == tuned for step in steps) == tuned.count
    assert all(step.time_us > 0 for step in steps)


def test_copies_of_a_bound_kernel_have_arguments_of_their_own():
    state = model()
    step = ug_tune.compile(TEXT, "cpu").bind(**state)
    x, at = tokens(0, 3)
    for other in copy.deepcopy(step), pickle.loads(pickle.dumps(step)):
        np.testing.assert_allclose(other(x, at), expected(x, at, model()), atol=1e-4)
    assert not state["k0"].any()


def test_everything_may_be_bound_and_wrong_arguments_are_refused():
    kernel = ug_tune.compile(TEXT, "cpu")
    x, at = tokens(0, 3)
    y = np.zeros_like(x)
    assert kernel.bind(**model()).bind(x=x, at=at, y=y)() == ()
    np.testing.assert_allclose(y, expected(x, at, model()), atol=1e-4)
    with pytest.raises(TypeError, match="no parameter `w9`"):
        kernel.bind(w9=x)
    with pytest.raises(TypeError, match="`w0` holds float64"):
        kernel.bind(w0=np.zeros((8, 8)))
    with pytest.raises(ValueError, match=r"`w0` has the shape \(3, 8\)"):
        kernel.bind(w0=x)


def test_tensors_may_be_bound_with_any_strides():
    torch = pytest.importorskip("torch")
    state = {name: torch.from_numpy(value) for name, value in model().items()}
    state["w1"] = state["w1"].T.contiguous().T
    x, at = tokens(0, 3)
    step = ug_tune.compile(TEXT, "cpu").bind(
        **state, x=torch.from_numpy(x), at=torch.from_numpy(at)
    )
    torch.testing.assert_close(
        step(), torch.from_numpy(expected(x, at, model())), atol=1e-4, rtol=0
    )


def test_a_quotient_stays_exact_through_a_maximum_that_is_stored():
    kernel = ug_tune.compile(
        """kernel k(x: f32[256, 32]) -> (y: f32[256], z: f32[256]) {
          axis i: 256, k: 32
          m[i] = max[k](x[i, k] / 41)
          y[i] = floor(m[255 - i])
          z[i] = m[i] + after(y[i])
        }""",
        "cpu",
    )
    x = np.repeat(41 * np.arange(256, dtype=np.float32)[:, None], 32, 1)
    assert len(kernel.info.parts) > 1
    assert kernel(x)[0].tolist() == list(range(255, -1, -1))
