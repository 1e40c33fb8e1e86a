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


def memory(kind: str) -> Variants:
    x, y, z = (torch.randn(4096, 1024) for _ in range(3))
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
    yield "torch.compile", torch.compile(eager[kind])
    if kind in arrays:
        yield "numpy", arrays[kind]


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


def network(kind: str) -> tuple[nn.Module, Tensor, Tensor]:
    """A model, a batch and its labels."""
    if kind == "gpt":
        return Gpt(), torch.randint(256, (16, 128)), torch.randint(256, (16 * 128,))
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


def variants(name: str) -> Variants:
    """Each way in which a peer can do a workload."""
    family, kind = name.split("/")
    if family == "matmul":
        yield from matmul(kind)
    elif family in ("conv", "conv_backward"):
        for peer, layout in LAYOUTS.items():
            yield peer, convolution(kind, layout, family == "conv_backward")
    elif family == "memory":
        yield from memory(kind)
    elif family == "step":
        yield "torch", step(kind, False, False)
        if kind == "cnn":
            yield "torch channels-last", step(kind, False, True)
        yield "torch.compile", step(kind, True, kind == "cnn")
    else:
        a = torch.randn(4)
        yield "torch", lambda: a + a


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "mps"])
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    args = parser.parse_args()
    wait, unwanted = None, {"torch.compile"} if args.eager else set()
    if args.device != "cpu":
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        wait = getattr(torch, args.device).synchronize
        unwanted.add("numpy")

    def wanted(name: str) -> Variants:
        # While it is set, a default device adds a hook to every call. It serves only the set-up.
        with torch.device(args.device):
            found = [variant for variant in variants(name) if variant[0] not in unwanted]
        yield from found

    serve(wanted, wait)


if __name__ == "__main__":
    main()
