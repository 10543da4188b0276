"""Run-time sizes, strided arguments and samples, as a Python program meets them."""

import os
from contextlib import contextmanager

import numpy as np
import pytest

import ug_tune
from ug_tune._shapes import evaluate

SHIFT = """size T = 8
kernel shift(x: f32[3, T, 4], b: f32[T]) -> (y: f32[3, T, 4]) {
  axis n: 3, t: T, c: 4
  y[n, t, c] = x[n, t, c] + b[t] * T
}"""
COUNT = """size T = 100 in 1..1000
kernel count(ids: i32[T] in 0..16, k: f32, h: f32[16]) -> (h: f32[16]) {
  axis t: T
  h[ids[t]] += k
}"""
RANDOM = np.random.default_rng(0)


def numbers(*shape):
    return RANDOM.integers(-9, 9, shape).astype(np.float32)


def tune(source, **options):
    return ug_tune.tune(source, "cpu", **{"trials": 1} | options)


@pytest.fixture(scope="module")
def shift():
    return tune(SHIFT, sizes={"T": range(1, 41)})


@contextmanager
def no_daemon():
    """A call that needs one fails."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UG_TUNE_SERVER", os.environ["UG_TUNE_HOME"] + "/absent.sock")
        yield


def check(shift, x, b, out=None):
    expected = x + b[:, None] * len(b)
    np.testing.assert_array_equal(shift(x, b, out=out), expected)


def test_one_entry_serves_every_size(shift):
    assert shift.info.sizes == (ug_tune.Size("T", range(1, 41), 8, 0, 1),)
    assert shift.info.parameters[2].lengths == ("3", "T", "4")
    with no_daemon():
        for t in range(1, 41):
            check(shift, numbers(3, t, 4), numbers(t))
    assert len(ug_tune.cache.entries("shift")) == 1


def test_wrong_sizes_are_named(shift):
    for x, b, error, message in [
        (numbers(3, 41, 4), numbers(41), ValueError, r"`T` is 41.* 1\.\.41"),
        (numbers(3, 0, 4), numbers(0), ValueError, "`T` is 0"),
        (numbers(3, 5, 4), numbers(6), ValueError, r"`b` .* needs \(T\), with T = 5 from `x`"),
        (numbers(3), numbers(3), ValueError, r"`x` has the shape \(3,\), and needs \(3, T, 4\)"),
        ([1], numbers(1), TypeError, "`x` is a list"),
    ]:
        with pytest.raises(error, match=message):
            shift(x, b)
    for sizes, message in [(range(5, 5), "is empty"), (range(1, 9, 2), "a step of 1")]:
        with pytest.raises(ValueError, match=message):
            tune(SHIFT, sizes={"T": sizes})


VIEWS = {
    "transposed": lambda t: numbers(4, t, 3).T,
    "of a cache": lambda t: numbers(3, 50, 4)[:, :t],
    "shifted": lambda t: numbers(3, t + 1, 4)[:, 1:],
    "half of each row": lambda t: numbers(3, 2 * t, 9)[:, t:, 1::2],
    "every other": lambda t: numbers(6, 4, 2 * t - 1)[::2, :, ::2].transpose(0, 2, 1),
    "broadcast": lambda t: np.broadcast_to(numbers(t, 1), (3, t, 4)),
    "reversed": lambda t: numbers(3, t, 4)[::-1, ::-1],
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_layout_is_not_built_again_for_each_size(shift, name):
    view = VIEWS[name]
    for t in (5, 6):
        check(shift, view(t), numbers(t))
    with no_daemon():
        for t in (1, 2, 17, 40):
            check(shift, view(t), numbers(t))


def test_an_output_may_be_a_slice_of_less_than_the_whole_range(shift):
    for slots, t in [(10, 3), (10, 9), (10, 10), (20, 11)]:
        cache = np.zeros((3, slots, 4), np.float32)
        check(shift, numbers(3, t, 4), numbers(t), cache[:, :t])
        assert not cache[:, t:].any()


def test_views_of_one_array_must_share_no_element(shift):
    both, b = numbers(3, 5, 9), numbers(5)
    check(shift, both[..., :4], b, both[..., 4:8])
    with pytest.raises(ValueError, match="`y` may overlap `x`"):
        shift(both[..., :4], b, out=both[..., 3:7])
    x = numbers(6, 5, 4)
    with pytest.raises(ValueError, match="`y` may overlap `x`"):
        shift(x[4:1:-1, ::-1], b, out=x[:3])
    out = np.lib.stride_tricks.as_strided(x, (3, 5, 4), (0, 16, 4))
    with pytest.raises(ValueError, match="`y` is an output.* may overlap"):
        shift(numbers(3, 5, 4), b, out=out)


def test_a_layout_can_be_tuned():
    tuned = tune(SHIFT, sizes={"T": range(1, 41)}, strides={"x": (1, 3, "3 * T")})
    assert tuned.info.parameters[0].strides[:2] == ("1", "3")
    with no_daemon():
        check(tuned, numbers(4, 7, 3).T, numbers(7))
    check(tuned, numbers(3, 7, 4), numbers(7))


def test_samples_are_checked_and_timed_on():
    ids = np.arange(300, dtype=np.int32) % 16
    for samples, message in [
        ({"id": ids}, "the inputs of `count` are: ids k h"),
        ({"ids": ids.astype(np.int64)}, "holds i64, and needs i32"),
        ({"ids": np.zeros(1000, np.int32)}, "`T` is 1000"),
        ({"h": np.zeros(1 << 24, np.float32)}, "the samples have 65 MiB"),
        ({"h": numbers(15)}, r"`h` has the shape \(15\), and needs \(16\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            tune(COUNT, samples=samples)
    samples = {"ids": ids[::-1], "k": 2}
    assert [tune(COUNT, samples=each).info.cached for each in ({}, samples)] == [False, False]
    count = tune(COUNT, samples=samples)
    assert count.info.cached and ug_tune.cache.entries("count")[0]["sampled"]
    np.testing.assert_array_equal(count(ids, 1, np.zeros(16, np.float32)), np.bincount(ids))


def test_deterministic_is_in_the_key_of_a_float_scatter_alone(shift):
    assert ug_tune.lookup(SHIFT, "cpu", {"T": range(1, 41)}, deterministic=True)
    tune(COUNT)
    assert ug_tune.lookup(COUNT, "cpu", deterministic=True) is None


def test_lengths_are_evaluated_as_in_the_notation():
    names = {"T": 2, "class": 7, "min": min}
    assert evaluate("(T - 3) / 2 + 1", names) == 1
    assert evaluate("min(class % T, T * -1) + class / (T - 2)", names) == -2
