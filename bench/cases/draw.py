"""Drawing dtypes, shapes and layouts. About half of each are the usual ones, and half awkward."""

import functools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

NAMES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float64: "f64",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.uint8: "u8",
    torch.bool: "bool",
}
FLOATS = [torch.float32] * 4 + [torch.float16, torch.bfloat16, torch.float64]
NUMBERS = [*FLOATS, torch.int64, torch.int32, torch.uint8]
ORDERED = [*NUMBERS, torch.bool]

SHORT = [1, 2, 3, 4, 5, 7, 8, 12]
ROUND = [16, 32, 64, 96, 128, 256, 384, 512, 768, 1024]
ODD = [17, 33, 49, 65, 100, 197, 257, 1001]


@dataclass
class Case:
    name: str
    ours: Callable[..., Any]
    theirs: Callable[[], Any]
    # What is compared of each result, and how closely if not as its dtype has it.
    summary: Callable[[Tensor], Tensor] = lambda result: result
    tolerance: float | None = None


@functools.cache
def _values(dtype: torch.dtype) -> Tensor:
    normal = torch.randn(1 << 23, generator=torch.Generator().manual_seed(0))
    if dtype.is_floating_point:
        return normal.to(dtype)
    return normal > 0 if dtype == torch.bool else (normal * 30).long().to(dtype)


def describe(value: object) -> str:
    if not isinstance(value, Tensor):
        return str(value)
    strides = "" if value.is_contiguous() else f"/{list(value.stride())}"
    return f"{NAMES[value.dtype]}{list(value.shape)}{strides}".replace(" ", "")


class Draw(random.Random):
    """The random choices of one case."""

    def __init__(self, backend: Any, seed: str) -> None:
        super().__init__(seed)
        self.backend = backend
        torch.manual_seed(self.getrandbits(32))

    def between(self, least: float, most: float) -> int:
        """A whole number whose logarithm is uniform."""
        return round(least * math.pow(most / least, self.random()))

    def count(self) -> int:
        """How many elements an operand has: from the first-level cache to beyond the second."""
        return self.between(1 << 11, 1 << 21)

    def length(self) -> int:
        return self.choice(self.choice([SHORT, ROUND, ODD]))

    def shape(self, *ranks: int) -> list[int]:
        """Lengths of every sort, and one that makes up the count."""
        count, rank = self.count(), self.choice(ranks or (1, 2, 2, 3, 3, 4))
        while math.prod(shape := [self.length() for _ in range(rank - 1)]) > count:
            pass
        shape.insert(self.choice([0, self.randrange(rank)]), count // math.prod(shape))
        return shape

    def dense(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        values, count = _values(dtype), math.prod(shape)
        if count > len(values):
            values = values.repeat(count // len(values) + 1)
        return values[self.randint(0, len(values) - count) :][:count].clone().view(*shape)

    def tensor(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Row-major, or with its axes in another order, or a part of a larger tensor."""
        layout = self.choice(["dense"] * 5 + ["permuted"] * 2 + ["part"] * 2 + ["stepped"])
        axis, larger = self.randrange(len(shape)), list(shape)
        if layout == "permuted":
            order = self.sample(range(len(shape)), len(shape))
            back = [order.index(axis) for axis in range(len(shape))]
            return self.dense([shape[axis] for axis in order], dtype).permute(back)
        if layout == "part":
            larger[axis] += self.choice([1, shape[axis]])
            return self.dense(larger, dtype).narrow(axis, larger[axis] - shape[axis], shape[axis])
        if layout == "stepped":
            larger[axis] *= 2
            return self.dense(larger, dtype)[(slice(None),) * axis + (slice(None, None, 2),)]
        return self.dense(shape, dtype)

    def partner(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """A further operand, which half of the time broadcasts."""
        if self.random() < 0.5:
            shape = [self.choice([1, length]) for length in shape]
        return self.tensor(shape, dtype)

    def channels(self) -> int:
        return self.choice([1, 3, 4, 8, 16, 24, 33, 64, 96, 128, 256, 576])

    def image(self, dtype: torch.dtype, channels: int = 0, count: int = 0) -> Tensor:
        """Channels-last or row-major, with sides of at least 4."""
        channels = channels or self.channels()
        pixels = max(16, (count or self.count()) // channels)
        batch = self.choice([batch for batch in (1, 1, 2, 8, 32) if pixels >= 16 * batch])
        side = math.isqrt(pixels // batch)
        x = self.dense([batch, channels, side, side + self.choice([0, 0, 3])], dtype)
        return x.contiguous(memory_format=torch.channels_last) if self.random() < 0.6 else x

    def like(self, x: Tensor) -> Tensor:
        """Other values in the same order of the axes, as a gradient has."""
        return torch.empty_like(x).copy_(self.dense(x.shape or [1], x.dtype).view(x.shape))

    def share(self, value: object) -> Any:
        """A tensor as nn's, on the same memory."""
        return self.backend.from_dlpack(value) if isinstance(value, Tensor) else value

    def case(
        self, op: str, inputs: Sequence[object], theirs: Callable[[], Any], **params: Any
    ) -> Case:
        """One of nn's operations by its name, and the same in PyTorch."""
        words = [op, *map(describe, inputs), *(f"{key}={value}" for key, value in params.items())]
        ours = functools.partial(self.backend.call, op, *map(self.share, inputs), **params)
        return Case(" ".join(words), ours, theirs)
