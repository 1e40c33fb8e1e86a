"""The device `nnx`, on the backend that NN_BACKEND names. test_device.py runs this file."""

import copy
import gc
import io
import itertools
import os
import pickle
import random
import re

import opinfo
import pytest
import timm
import torch
import transformers as hf
from comparing import assert_near, new_fallbacks
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import nn_host
import nn_host.torch

BACKEND = nn_host.open(os.environ["NN_BACKEND"], strict=False, memory_cap=1 << 30)
nn_host.torch.register_device(BACKEND)
FORMATS = [torch.contiguous_format, torch.channels_last]


def resnet():
    model = timm.create_model("test_resnet", num_classes=10, zero_init_last=False)
    batch = torch.randn(8, 3, 64, 64), torch.randint(10, (8,))
    return model, batch, lambda model, x, labels: F.cross_entropy(model(x), labels)


def gpt2():
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0)
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = hf.GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=4, **rates, **ends)
    batch = [torch.randint(99, (2, 12))]
    return hf.GPT2LMHeadModel(config), batch, lambda model, x: model(x, labels=x).loss


def train(model, batch, loss_of, optimizer, steps=4):
    """An ordinary loop. It gives the losses, and what the last step read from the device."""
    losses = []
    for _ in range(steps):
        before = BACKEND.counters().readbacks
        optimizer.zero_grad()
        loss = loss_of(model, *batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses, BACKEND.counters().readbacks - before


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    ("build", "optimizer"),
    [
        (resnet, lambda all: torch.optim.SGD(all, 0.02, momentum=0.9, weight_decay=1e-4)),
        (gpt2, lambda all: torch.optim.AdamW(all, 3e-3)),
    ],
)
def test_training_follows_the_cpu_and_reads_only_the_loss(build, optimizer, is_compiled):
    twin, batch, loss_of = build()
    model = copy.deepcopy(twin).to("nnx")
    assert len(list(model.parameters())) == len(list(twin.parameters()))
    expected, _ = train(twin, batch, loss_of, optimizer(twin.parameters()))
    run = torch.compile(model, backend="nn", options={"strict": True}) if is_compiled else model
    with new_fallbacks() as fallbacks:
        batch = [x.to("nnx") for x in batch]
        losses, readbacks = train(run, batch, loss_of, optimizer(model.parameters()))
    assert losses == pytest.approx(expected, rel=1e-3)
    assert losses[-1] < losses[0]
    assert (fallbacks, readbacks) == ({}, 1)
    assert_near([x.cpu() for x in model.buffers()], list(twin.buffers()), 1e-2)


def test_a_compiled_graph_moves_nothing():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
    run, x = torch.compile(model.to("nnx"), backend="nn"), torch.randn(4, 8, device="nnx")
    for _ in range(2):
        before = BACKEND.counters()
        run(x).sum().backward()
    after = BACKEND.counters()
    assert (after.readbacks, after.uploads) == (before.readbacks, before.uploads)
    frozen = torch.compile(model.eval(), backend="nn", options={"freeze": True})
    with torch.no_grad():
        for written in (model[0].weight, model[0].weight.data, model[0].bias):
            assert_near(frozen(x).cpu(), model(x).cpu())
            written.mul_(2)
    with pytest.raises(Exception, match="Leave out 'backend'"):
        torch.compile(torch.sin, backend="nn", options={"backend": "reference"})(x)


@pytest.mark.parametrize(
    "name", ["Adadelta", "Adagrad", "Adam", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "SGD"]
)
def test_optimizers(name):
    start = torch.randn(3, 4)

    def run(device):
        x = start.to(device, copy=True).requires_grad_()
        optimizer = getattr(torch.optim, name)([x], lr=0.1, weight_decay=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            x.sin().sum().backward()
            optimizer.step()
        return x.detach().cpu()

    with new_fallbacks() as fallbacks:
        assert_near(run("nnx"), run("cpu"))
    assert not fallbacks


@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU])
def test_recurrent_layers(layer):
    twin, x = layer(3, 4, 2), torch.randn(5, 2, 3)
    model = copy.deepcopy(twin).to("nnx")
    with new_fallbacks() as fallbacks:
        model(x.to("nnx"))[0].sum().backward()
    twin(x)[0].sum().backward()
    assert_near([p.grad.cpu() for p in model.parameters()], [p.grad for p in twin.parameters()])
    assert not fallbacks


def test_views_alias_and_writes_go_through():
    def run(device):
        x = torch.arange(24.0, device=device).view(2, 3, 4)
        row, copied = x[1, 1], x.to(x.dtype, copy=True)
        x.transpose(0, 2)[1:3].mul_(2)
        x[x > 20] = -1
        x[0, torch.tensor([2, 0])] += 0.5
        x[:, 1:].copy_(x[:, :2].clone())
        x[0].diagonal().zero_()
        torch.neg(x[1, 0], out=x[1, 2])
        x.view(torch.int32)[0, 0, 1] = 0x40490FDB
        # Results that are their argument's values must not be its memory.
        for y in (x.sum(()).expand(1), x.repeat(1, 1, 1), torch.cat([x]), x.flip(()), x**1, x + 0):
            y.fill_(7)
        x[0, 0, :1].expand(3).fill_(5)
        x.resize_(30)[16:].fill_(9)
        return [each.cpu() for each in (row, copied, x)]

    assert_near(run("nnx"), run("cpu"), 0)


def test_saving_loading_and_copying_keep_values_and_sharing():
    x = torch.arange(6.0, device="nnx")
    state = {"whole": x, "part": x[2:4], "flags": x > 2, "complex": x.cfloat()}
    file = io.BytesIO()
    torch.save(state, file)
    loaded = torch.load(io.BytesIO(file.getvalue()))
    on_cpu = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    for other in (loaded, copy.deepcopy(state), pickle.loads(pickle.dumps(state))):
        assert {each.device for each in other.values()} == {torch.device("nnx", 0)}
        assert_near({name: each.cpu() for name, each in other.items()}, on_cpu, 0)
    loaded["whole"].zero_()
    assert (loaded["part"].tolist(), x[2].item()) == ([0, 0], 2)
    assert str(x[:2]) == "tensor([0., 1.], device='nnx:0')"


def test_seeds_decide_the_draws():
    def draws():
        ones = torch.ones(64, device="nnx")
        return torch.cat([torch.randn_like(ones), F.dropout(ones), ones.bernoulli_(0.5)]).cpu()

    with new_fallbacks() as fallbacks:
        torch.manual_seed(1)
        first, second = draws(), draws()
        torch.manual_seed(1)
        assert torch.equal(first, draws())
    assert not torch.equal(first, second)
    assert not fallbacks
    state, rates = torch.nnx.get_rng_state(), torch.full([64], 9.0, device="nnx")
    on_the_cpu = torch.poisson(rates)
    torch.nnx.set_rng_state(state)
    assert torch.equal(on_the_cpu, torch.poisson(rates))
    x = torch.ones(64, device="nnx", requires_grad=True)
    y = checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_and_the_gradient_scaler(dtype):
    model, (x,), loss_of = gpt2()
    exact = loss_of(model, x).item()
    optimizer = torch.optim.AdamW(model.to("nnx").parameters(), 3e-3)
    scaler, losses = torch.amp.GradScaler("nnx", init_scale=2.0**22), []
    with new_fallbacks() as fallbacks:
        for _ in range(9):
            with torch.autocast("nnx", dtype):
                output = model(x.to("nnx"), labels=x.to("nnx"))
            optimizer.zero_grad()
            scaler.scale(output.loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(output.loss.item())
    assert (output.logits.dtype, output.loss.dtype) == (dtype, torch.float32)
    assert losses[0] == pytest.approx(exact, rel=1e-2)
    assert losses[-1] < losses[0] - 0.1
    assert (scaler.get_scale() < 2**22) == (dtype == torch.float16)
    assert not fallbacks


def test_autocast_leaves_an_operators_parts_alone_and_reaches_compiled_code():
    layer, x = torch.nn.LazyLinear(4, device="nnx"), torch.randn(4, 4, device="nnx")
    with torch.autocast("nnx", torch.float16):
        y = layer(x)
        assert (y.dtype, y.trace().dtype) == (torch.float16, torch.float16)
        assert_near(torch.compile(layer, backend="nn")(x).cpu(), y.cpu(), 2e-3)


def test_autocast_has_a_rule_wherever_cuda_has_one():
    def ruled(key):
        names = torch._C._dispatch_get_all_op_names()
        has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
        return {name.split(".")[0] for name in names if has_rule(name, f"Autocast{key}")}

    missing = {name for name in ruled("CUDA") - ruled("PrivateUse1") if name.startswith("aten::")}
    assert {name for name in missing if not re.search("cudnn|miopen|flash", name)} == set()
    x = torch.tensor([[300.0, 600]], device="nnx")
    with torch.autocast("nnx", torch.float16):
        loss = F.cosine_embedding_loss(x.half(), x.half(), torch.ones(1, device="nnx"))
        dots = [x[0].half().dot(other) for other in (x[0], x[0].half() / 300)]
    assert loss.item() == pytest.approx(0, abs=1e-6)
    assert [(y.item(), y.dtype) for y in dots] == [(450_000, torch.float32), (1500, torch.float16)]


def test_an_encoder_evaluates_a_padded_batch():
    twin = torch.nn.TransformerEncoder(
        torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2
    )
    model, x = copy.deepcopy(twin.eval()).to("nnx"), torch.randn(2, 4, 8)
    is_padding = torch.arange(4) >= torch.tensor([[2], [4]])
    with torch.no_grad():
        ours = model(x.to("nnx"), src_key_padding_mask=is_padding.to("nnx")).cpu()
        assert_near(ours[~is_padding], twin(x, src_key_padding_mask=is_padding)[~is_padding])


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
@pytest.mark.parametrize("formats", [*itertools.product(FORMATS, repeat=2)], ids=str)
def test_convolutions_keep_channels_last(convolve, formats):
    operands = torch.randn(2, 4, 5, 5), torch.randn(4, 4, 3, 3)

    def run(device):
        leaves = [
            each.to(device, copy=True, memory_format=order).requires_grad_()
            for each, order in zip(operands, formats)
        ]
        y = convolve(*leaves)
        return [y, *torch.autograd.grad(y.sin().sum(), leaves)]

    ours, theirs = run("nnx"), run("cpu")
    assert [x.stride() for x in ours] == [x.stride() for x in theirs]
    assert_near([x.cpu() for x in ours], theirs)


def test_a_spelling_may_use_its_own_operator():
    x = torch.randn(3, 4)
    with new_fallbacks() as fallbacks:
        assert_near(x.to("nnx").roll((1, -1), (0, 1)).cpu(), x.roll((1, -1), (0, 1)), 0)
    assert not fallbacks


def test_a_lazily_negated_view_can_be_read():
    x = torch.tensor([1 + 2j], device="nnx").conj().imag
    assert (x.item(), x.clone().tolist(), (x + 1).tolist()) == (-2, [-2], [-1])


def test_memory_is_counted_level_and_runs_out_in_pytorchs_way():
    gc.collect()
    torch.accelerator.synchronize()
    # The pool could give a larger buffer that an earlier test has left.
    torch.accelerator.empty_cache()
    torch.accelerator.reset_accumulated_memory_stats()
    torch.nnx.reset_peak_memory_stats()
    before = torch.nnx.memory_allocated()
    x = torch.ones(1 << 20, device="nnx", requires_grad=True)
    assert torch.accelerator.memory_allocated() - before == 4 << 20
    held = []
    for step in range(3):
        (x * step).sum().backward()
        held.append(torch.nnx.memory_allocated())
    assert held[1] == held[2]
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 29, device="nnx")
    for run in (torch.outer, torch.compile(torch.outer, backend="nn")):
        with pytest.raises(torch.OutOfMemoryError):
            run(x.detach()[: 1 << 15], x.detach()[: 1 << 14])
    assert x.grad[0].item() == 3
    del x
    gc.collect()
    torch.nnx.empty_cache()
    assert torch.nnx.memory_allocated() <= before
    assert (
        torch.accelerator.max_memory_reserved()
        >= torch.nnx.max_memory_allocated()
        >= before + (8 << 20)
    )


def test_what_the_table_lacks_runs_on_the_cpu_and_is_counted():
    x = torch.rand(8)
    with new_fallbacks() as fallbacks:
        assert_near(torch.fft.rfft(x.to("nnx")).cpu(), torch.fft.rfft(x), 0)
    assert fallbacks == {"aten._fft_r2c.default": 1}
    loader = torch.utils.data.DataLoader(x, 8, pin_memory=True)
    assert torch.equal(
        next(iter(loader)).to("nnx", non_blocking=True).to("cpu", non_blocking=True), x
    )


def test_each_released_name_is_there(root):
    names = [
        name for it in root.glob("tests/frozen/*/torch.txt") for name in it.read_text().split()
    ]
    assert names
    assert all(callable(eval(name)) for name in names)


def attend(heads, key_heads, mask=None):
    q, k = (torch.ones(1, each, 3, 8, device="nnx") for each in (heads, key_heads))
    return F.scaled_dot_product_attention(q, k, k, mask, enable_gqa=True)


@pytest.mark.parametrize(
    ("code", "error", "words"),
    [
        ("x + x.cpu()", RuntimeError, "Expected all tensors to be on the same device"),
        ("x.cpu() @ x", RuntimeError, "Expected all tensors to be on the same device"),
        ("torch.tensor(1.0).add_(x[0, 0])", RuntimeError, "same device"),
        ("torch.copysign(x, x.cpu())", RuntimeError, "same device"),
        ("x.cpu()[x[0].long()]", RuntimeError, "device"),
        ("x @ x[:1]", RuntimeError, "cannot be multiplied"),
        ("x.long().add_(0.5)", RuntimeError, "can't be cast"),
        ("x[0].add_(x)", RuntimeError, "shape"),
        ("x[0].expand(2, 2).add_(1)", RuntimeError, "more than one element"),
        ("x[torch.ones(1, dtype=torch.bool)]", IndexError, "shape of the mask"),
        ("x[torch.tensor([5])].cpu()", IndexError, "out of range"),
        ("x[x[0]]", IndexError, "must be long"),
        ("x.__setitem__(x[0], 1)", IndexError, "must be long"),
        ("attend(2, 4)", RuntimeError, "heads"),
        ("attend(3, 2)", RuntimeError, "heads"),
        ("attend(1, 1, x.new_ones(3, 3).long())", RuntimeError, "attn_mask must be bool"),
        ("F.scaled_dot_product_attention(x, x.half(), x)", RuntimeError, "one dtype"),
        ("x.long() @ x", RuntimeError, "same dtype"),
        ("x.long().__setitem__(x[0].long(), x)", RuntimeError, "dtypes match"),
        ("x.long() ** -1", RuntimeError, "negative integer powers"),
        ("torch.accelerator.get_memory_info()", NotImplementedError, "is free"),
        ("x.to('nnx:1')", RuntimeError, "there is no nnx:1"),
        ("x.to_sparse()", NotImplementedError, "no sparse"),
        ("x.untyped_storage()[:4].cpu()", RuntimeError, "made from an address"),
        ("torch.Generator('nnx')", NotImplementedError, "Generator"),
        ("nn_host.torch.register_device('reference')", nn_host.InvalidError, "cannot change"),
    ],
)
def test_errors(code, error, words):
    with pytest.raises(error, match=words):
        eval(code, globals(), {"x": torch.eye(2, device="nnx")})


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_samples_give_no_wrong_result():
    operators = opinfo.operators()
    count = int(os.environ.get("NN_TEST_SAMPLES", "1"))
    is_whole = BACKEND.uses_host_memory or count > 1
    chosen = operators if is_whole else random.Random(0).sample(operators, 60)
    verdicts = []
    for op in chosen:
        print(opinfo.name_of(op))
        for sample in opinfo.samples(
            op, count if BACKEND.uses_host_memory else min(count, 3), gradients=True
        ):
            verdicts.append((op.name, opinfo.check_on_device(op, sample)))
        # It must survive them.
        opinfo.accepted_errors(op)
    assert sum(verdict == "nn" for _, verdict in verdicts) > len(verdicts) / 2
    assert all("sparse" in name for name, verdict in verdicts if verdict == "refused")
