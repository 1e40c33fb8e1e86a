"""The workloads of `nn bench` on PyTorch and NumPy."""

import argparse

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from turns import Variants, Work, serve

# Inputs, outputs, side, window, stride and groups.
CONVOLUTIONS = {
    "3x3": (64, 64, 56, 3, 1, 1),
    "1x1": (256, 64, 56, 1, 1, 1),
    "7x7": (3, 64, 224, 7, 2, 1),
    "depthwise": (128, 128, 56, 3, 1, 128),
}
LAYOUTS = {"torch": torch.contiguous_format, "torch channels-last": torch.channels_last}


def matmul(kind: str) -> Variants:
    m, k, n = map(int, kind.split("x"))
    a, b = torch.randn(m, k), torch.randn(k, n)
    x, y = a.cpu().numpy(), b.cpu().numpy()
    yield "torch", lambda: a @ b
    yield "numpy", lambda: x @ y


def convolution(kind: str, layout: torch.memory_format, backward: bool) -> Work:
    inputs, outputs, side, window, stride, groups = CONVOLUTIONS[kind]
    x = torch.randn(16, inputs, side, side).contiguous(memory_format=layout)
    w = torch.randn(outputs, inputs // groups, window, window).contiguous(memory_format=layout)
    if not backward:
        return lambda: F.conv2d(x, w, None, stride, window // 2, 1, groups)
    dy = torch.randn(16, outputs, side // stride, side // stride).contiguous(memory_format=layout)
    geometry = ([stride] * 2, [window // 2] * 2, [1, 1], False, [0, 0], groups)
    return lambda: torch.ops.aten.convolution_backward(
        dy, x, w, None, *geometry, [True, True, False]
    )


def memory(kind: str, args: argparse.Namespace) -> Variants:
    x, y, z = (torch.randn(args.rows, 1024) for _ in range(3))
    gamma, beta = torch.randn(1024), torch.randn(1024)
    a, b = x.cpu().numpy(), y.cpu().numpy()
    eager: dict[str, Work] = {
        "add": lambda: x + y,
        "gelu_tanh": lambda: F.gelu(x, approximate="tanh"),
        "softmax": lambda: x.softmax(-1),
        "layer_norm": lambda: F.layer_norm(x, [1024], gamma, beta),
        "sum_axis0": lambda: x.sum(0),
        "transpose": lambda: x.t().contiguous(),
        "pointwise": lambda: 0.5 * x * torch.sigmoid(y) + torch.tanh(z),
    }
    arrays: dict[str, Work] = {
        "add": lambda: a + b,
        "sum_axis0": lambda: a.sum(0),
        "transpose": lambda: np.ascontiguousarray(a.T),
    }
    yield "torch", eager[kind]
    if not args.eager:
        yield "torch.compile", torch.compile(eager[kind])
    if kind in arrays:
        yield "numpy", arrays[kind]


def norm(kind: str, backward: bool) -> Work:
    if kind == "rms_norm":
        x, dy, gamma = torch.randn(512, 4096), torch.randn(512, 4096), torch.randn(4096)
        if not backward:
            return lambda: F.rms_norm(x, [4096], gamma, 1e-5)
        y = F.rms_norm(x.requires_grad_(), [4096], gamma.requires_grad_(), 1e-5)
        return lambda: torch.autograd.grad(y, (x, gamma), dy, retain_graph=True)
    layout = torch.channels_last if kind.endswith("nhwc") else torch.contiguous_format
    x, dy = (torch.randn(8, 64, 64, 64).contiguous(memory_format=layout) for _ in range(2))
    gamma, beta = torch.randn(64), torch.randn(64)
    if not backward:
        return lambda: F.group_norm(x, 32, gamma, beta)
    sizes = (8, 64, 64 * 64, 32)
    _, mean, rstd = torch.native_group_norm(x, gamma, beta, *sizes, 1e-5)
    return lambda: torch.ops.aten.native_group_norm_backward(
        dy, x, mean, rstd, gamma, *sizes, [True] * 3
    )


def adaptive_pool(layout: torch.memory_format, backward: bool) -> Work:
    x, dy = (torch.randn(4, 512, side, side).contiguous(memory_format=layout) for side in (32, 6))
    if not backward:
        return lambda: F.adaptive_avg_pool2d(x, 6)
    return lambda: torch.ops.aten._adaptive_avg_pool2d_backward(dy, x)


def attention(backward: bool) -> Work:
    q, k, v = (torch.randn(4, 12, 512, 64, requires_grad=backward) for _ in range(3))
    if not backward:
        return lambda: F.scaled_dot_product_attention(q, k, v, is_causal=True)
    y, dy = F.scaled_dot_product_attention(q, k, v, is_causal=True), torch.randn_like(q)
    return lambda: torch.autograd.grad(y, (q, k, v), dy, retain_graph=True)


def halves(kind: str) -> Work:
    if kind == "decoding":
        q = torch.randn(4, 32, 1, 128).half()
        k, v = (torch.randn(4, 8, 2048, 128).half() for _ in range(2))
        return lambda: F.scaled_dot_product_attention(q, k, v, enable_gqa=True)
    side = 2048 if kind == "f16/matmul" else 4096
    x, y = (torch.randn(side, side).half() for _ in range(2))
    return (lambda: x @ x) if kind == "f16/matmul" else (lambda: x + y)


def forward_only(kind: str) -> Work:
    logits, opacities = torch.randn(1, 50_000), (torch.randn(4096, 192) + 4).sigmoid()
    chances, beams = logits.softmax(-1), torch.tensor([2, 0, 3, 1])
    batch, target = torch.randn(8, 50_000), torch.zeros(8, 50_000)
    places, rows = torch.randint(50_000, (8, 50_000)), torch.randint(2048, (4096,))
    table, updates = torch.randn(2048, 768), torch.randn(4096, 768)
    cache, queries = torch.randn(4, 12, 512, 64), torch.randn(1, 32, 512, 128)
    images, features = torch.randn(16, 3, 224, 224), torch.randn(8, 16, 112, 112)
    signal, cos, sin = torch.randn(8, 512, 512), torch.randn(512, 64), torch.randn(512, 64)

    def rope() -> Tensor:
        a, b = queries.chunk(2, -1)
        return torch.cat((a * cos - b * sin, b * cos + a * sin), -1)

    works: dict[str, Work] = {
        "topk": lambda: logits.topk(50),
        "sort": lambda: logits.sort(descending=True, stable=True),
        "cumsum": lambda: chances.cumsum(-1),
        "cumprod": lambda: opacities.cumprod(-1),
        "gather": lambda: batch.gather(1, places),
        "scatter": lambda: target.scatter_(1, places, batch),
        "index_select": lambda: cache.index_select(0, beams),
        "index_add": lambda: table.index_add_(0, rows, updates),
        "flip": lambda: images.flip(3),
        "pad": lambda: F.pad(signal, (3, 0)),
        "rope": rope,
        "hardswish": lambda: F.hardswish(features),
        "hardsigmoid": lambda: F.hardsigmoid(features),
    }
    return works[kind]


def operation(name: str) -> Variants:
    kind = name.removeprefix("backward/")
    if kind == "adaptive_pool":
        for peer, layout in LAYOUTS.items():
            yield peer, adaptive_pool(layout, kind != name)
    elif kind == "attention":
        yield "torch", attention(kind != name)
    elif kind.startswith(("decoding", "f16/")):
        yield "torch", halves(kind)
    else:
        yield "torch", norm(kind, kind != name) if "norm" in kind else forward_only(kind)


class Block(nn.Module):
    """One pre-norm layer of the GPT."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.before, self.between = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.before(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*qkv.unbind(), is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        change: Tensor = self.down(F.gelu(self.up(self.between(x)), approximate="tanh"))
        return x + change


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, 128), nn.Parameter(torch.randn(128, 128))
        layers = [Block(128, 4) for _ in range(4)]
        self.rest = nn.Sequential(*layers, nn.LayerNorm(128), nn.Linear(128, 256, bias=False))

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.rest(self.tokens(tokens) + self.positions)
        return logits.flatten(0, 1)


class Lstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(128, 128), nn.Linear(128, 10)

    def forward(self, x: Tensor) -> Tensor:
        _, (state, _) = self.lstm(x)
        logits: Tensor = self.head(state[0])
        return logits


def network(kind: str) -> tuple[nn.Module, Tensor, Tensor]:
    """A model, a batch and its labels."""
    if kind == "gpt":
        return Gpt(), torch.randint(256, (16, 128)), torch.randint(256, (16 * 128,))
    if kind == "lstm":
        return Lstm(), torch.randn(64, 32, 128), torch.randint(10, (32,))
    labels = torch.randint(10, (128,))
    if kind == "mlp":
        model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
        return model, torch.randn(128, 784), labels
    model = nn.Sequential()
    for inputs, outputs in [(1, 32), (32, 64)]:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        model += nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))
    model += nn.Sequential(nn.Flatten(), nn.Linear(64 * 7 * 7, 10))
    return model, torch.randn(128, 1, 28, 28), labels


def step(kind: str, compiled: bool, channels_last: bool) -> Work:
    model, batch, labels = network(kind)
    if channels_last:
        for weight in model.parameters():
            if weight.dim() == 4:
                weight.data = weight.data.to(memory_format=torch.channels_last)
        batch = batch.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.01, fused=True)

    def loss() -> Tensor:
        return F.cross_entropy(model(batch), labels)

    forward = torch.compile(loss) if compiled else loss

    def work() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(forward())
        optimizer.step()

    return work


def variants(name: str, args: argparse.Namespace) -> Variants:
    """Each way in which a peer can do a workload."""
    family, kind = name.split("/", 1)
    if family == "matmul":
        yield from matmul(kind)
    elif family in ("conv", "conv_backward"):
        for peer, layout in LAYOUTS.items():
            yield peer, convolution(kind, layout, family == "conv_backward")
    elif family == "memory":
        yield from memory(kind, args)
    elif family == "ops":
        yield from operation(kind)
    elif family == "derived":
        x, dy = torch.randn(args.rows, 1024, requires_grad=True), torch.randn(args.rows, 1024)
        activation = getattr(F, kind)
        yield "torch", lambda: torch.autograd.grad(activation(x), x, dy)
    elif family in ("step", "replay"):
        yield "torch", step(kind, False, False)
        if kind == "cnn":
            yield "torch channels-last", step(kind, False, True)
        if kind != "lstm" and not args.eager:  # torch.compile leaves nn.LSTM as it is.
            yield "torch.compile", step(kind, True, kind == "cnn")
    else:
        a = torch.randn(4)
        yield "torch", lambda: a + a


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "mps"])
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    parser.add_argument("--rows", type=int, default=4096, help="of the memory workloads")
    args = parser.parse_args()
    wait, unwanted = None, set()
    if args.device != "cpu":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        wait = getattr(torch, args.device).synchronize
        unwanted.add("numpy")

    def wanted(name: str) -> Variants:
        # While it is set, a default device adds a hook to every call. It serves only the set-up.
        with torch.device(args.device):
            found = [variant for variant in variants(name, args) if variant[0] not in unwanted]
        yield from found

    serve(wanted, wait)


if __name__ == "__main__":
    main()
