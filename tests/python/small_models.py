"""Small models with random weights, for the tests of the PyTorch back end."""

import torch
from torch import nn
from torch.nn import functional as F


class Block(nn.Module):
    def __init__(self, width, heads, groups, longest):
        super().__init__()
        self.sizes = [width, *[width // heads * groups] * 2]
        self.features = width // heads
        self.before, self.between = nn.RMSNorm(width), nn.LayerNorm(width)
        self.project, self.join = nn.Linear(width, sum(self.sizes)), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.register_buffer("keys", torch.zeros(1, groups, longest, self.features))
        self.register_buffer("values", torch.zeros(1, groups, longest, self.features))

    def forward(self, x, positions):
        parts = self.project(self.before(x)).split(self.sizes, -1)
        q, k, v = (part.unflatten(-1, (-1, self.features)).transpose(1, 2) for part in parts)
        if positions is None:
            seen = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        else:
            self.keys.index_copy_(2, positions, k)
            self.values[:, :, positions] = v
            mask = torch.arange(self.keys.shape[2]) <= positions[:, None]
            seen = F.scaled_dot_product_attention(q, self.keys, self.values, mask, enable_gqa=True)
        x = x + self.join(seen.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.between(x))))


class Transformer(nn.Module):
    """With `positions`, it writes and reads its caches."""

    def __init__(self, layers=1, width=16, words=23, longest=12):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.blocks = nn.ModuleList(Block(width, 4, 2, longest) for _ in range(layers))

    def forward(self, tokens, positions=None):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x, positions)
        return F.linear(x, self.embed.weight)


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8)
        self.grouped, self.head = nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.Linear(8, 5)
        nn.init.uniform_(self.norm.running_var, 0.5, 2)
        nn.init.normal_(self.norm.running_mean)

    def forward(self, x):
        x = F.max_pool2d(self.norm(self.stem(x)).relu(), 3, 2, 1)
        return self.head((x + self.grouped(x)).relu().mean((2, 3)))
