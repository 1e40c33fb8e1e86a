"""What backends and plugins report. The native module fills the fields in this order."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Device:
    """What a backend runs on. Sizes are in bytes, and an order is for `Tensor.copy_in_order`."""

    name: str
    kind: str
    driver: str
    memory: int | None
    largest_buffer: int | None
    image_order: tuple[int, ...]
    weight_order: tuple[int, ...]


@dataclass(frozen=True)
class Served:
    """Calls served by the plugin's kernel, by others of its kernels, and by another backend."""

    kernels: int
    composed: int
    fallbacks: int


@dataclass(frozen=True)
class Counters:
    """What a backend has done since it was opened. `lists` are the replays that its plugin ran whole."""

    kernels: int
    composed: int
    fallbacks: int
    dispatches: int
    allocations: int
    readbacks: int
    uploads: int
    lists: int
    operations: dict[str, Served]
    plugin: dict[str, int]


@dataclass(frozen=True)
class Memory:
    """The bytes that tensors hold, that the pool keeps, and the most that were ever in use."""

    in_use: int
    pooled: int
    peak: int


@dataclass(frozen=True)
class Plugin:
    """A plugin that was found. It has devices, or else a rejection with its cause and remedy."""

    name: str
    source: str
    devices: list[Device]
    rejection: str | None
