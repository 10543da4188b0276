"""Trains a small classifier of two spirals, on a layer that no library has.

Each unit takes a soft maximum of affine pieces, with a sharpness of its own that is learned too.
The kernel has three lines, and ug-tune derives its gradient. It needs torch.
"""

import argparse
import math

import torch
from torch import Tensor, nn

import ug_tune

SOFT_MAXOUT = """
size N = 256 in 1..4097, K = 2, U = 16, P = 4

kernel soft_maxout(x: f32[N, K], w: f32[P, K, U], b: f32[P, U], sharp: f32[U] in 0.5..4)
    -> (y: f32[N, U]) {
  axis n: N, k: K, u: U, p: P
  z[n, p, u] = sharp[u] * (sum[k](x[n, k] * w[p, k, u]) + b[p, u])
  m[n, u]    = max[p](z[n, p, u])
  y[n, u]    = (m[n, u] + log(sum[p](exp(z[n, p, u] - m[n, u])))) / sharp[u]
}"""
PIECES = 4


class SoftMaxout(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, units: int, budget: float) -> None:
        super().__init__()
        sizes = {"K": inputs, "U": units, "P": PIECES}
        if budget > 0:
            self.kernel = ug_tune.tune(SOFT_MAXOUT, "cpu", budget, sizes)
        else:
            self.kernel = ug_tune.compile(SOFT_MAXOUT, "cpu", sizes)
        self.w = nn.Parameter(torch.randn(PIECES, inputs, units) / math.sqrt(inputs))
        self.b = nn.Parameter(torch.randn(PIECES, units))
        self.log_sharp = nn.Parameter(torch.ones(units))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.kernel(x, self.w, self.b, self.log_sharp.exp())
        return y


def spirals(count: int) -> tuple[Tensor, Tensor]:
    labels = torch.randint(2, (count,))
    radius = 0.3 + 2.7 * torch.rand(count)
    angle = 2.5 * radius + math.pi * labels
    points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1)
    return points + 0.05 * torch.randn(count, 2), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=2, help="seconds for each kernel, or 0")
    parser.add_argument("--steps", type=int, default=400)
    options = parser.parse_args()
    torch.manual_seed(0)
    layers = SoftMaxout(2, 32, options.budget), SoftMaxout(32, 16, options.budget)
    model = nn.Sequential(*layers, nn.Linear(16, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for step in range(options.steps):
        points, labels = spirals(256)
        loss = nn.functional.cross_entropy(model(points), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    points, labels = spirals(2000)
    with torch.no_grad():
        right = (model(points).argmax(1) == labels).float().mean()
    print(f"right on new points: {100 * right:.1f}%")


if __name__ == "__main__":
    main()
