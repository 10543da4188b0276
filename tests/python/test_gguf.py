"""examples/gguf.ug, against a decoding of GGUF's blocks that shares nothing with ug-tune."""

import numpy as np
import pytest
from conftest import ROOT, run

ROWS, BLOCKS = 37, 19
FORMATS = {
    "q4_0": np.dtype([("scale", "<f2"), ("weights", "u1", 16)]),
    "q8_0": np.dtype([("scale", "<f2"), ("weights", "i1", 32)]),
}


def decode(name, blocks):
    weights = blocks["weights"].astype(np.int64)
    if name == "q4_0":
        weights = np.concatenate([weights % 16, weights // 16], axis=2) - 8
    return (blocks["scale"].astype(np.float64)[..., None] * weights).reshape(ROWS, -1)


@pytest.mark.parametrize("device", ["cpu", "emu"])
@pytest.mark.parametrize("name", FORMATS)
def test_blocks_are_read_as_they_lie_in_the_file(name, device, tmp_path):
    random = np.random.default_rng(0)
    w = random.integers(0, 256, (ROWS, BLOCKS, FORMATS[name].itemsize), np.uint8)
    blocks = w.view(FORMATS[name])[..., 0]
    blocks["scale"] = random.normal(size=(ROWS, BLOCKS))
    # Rows of subnormal scales, and of the largest.
    blocks["scale"][:2] = [[-3e-7], [65504]]
    if name == "q4_0":
        x = random.integers(-128, 128, (BLOCKS, 2, 16), np.int8)
        xs = random.random(BLOCKS, np.float32)
        inputs, vector = {"x": x, "xs": xs}, x * xs[:, None, None].astype(np.float64)
    else:
        vector = random.standard_normal((BLOCKS, 32), np.float32)
        inputs = {"x": vector}
    for label, value in (inputs | {"w": w}).items():
        np.save(tmp_path / f"{label}.npy", value)
    terms = decode(name, blocks) * vector.ravel()

    kernel = [ROOT / "examples/gguf.ug", "-k", name, f"-DO={ROWS}", f"-DB={BLOCKS}"]
    for schedule in ["default", "random:1"]:
        choice = ["--device", device, "--schedule", schedule]
        run("ug-tune", "run", *kernel, *choice, "--in", tmp_path, "--out", tmp_path)
        error = np.abs(np.load(tmp_path / "y.npy") - terms.sum(1))
        assert (error <= 1e-6 * np.abs(terms).sum(1)).all(), schedule
