"""What a user of torch.compile relies on, whatever the model."""

import contextlib
import copy
import gc
import os
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from comparing import assert_near, assert_same, compiled, gradients, new_fallbacks
from torch import nn

import nn_host
from nn_host.torch._recordings import MOST_SIZES, _Recording

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "vulkan"])


def mlp():
    return nn.Sequential(nn.Linear(24, 40), nn.BatchNorm1d(40), nn.ReLU(), nn.Linear(40, 8)).eval()


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_the_name_needs_no_import():
    done = python(
        "import sys, torch\n"
        "assert 'nn_host' not in sys.modules\n"
        "print(torch.compile(lambda x: x @ x + 1, backend='nn')(torch.eye(2)).tolist())"
    )
    assert done.stdout == "[[2.0, 1.0], [1.0, 2.0]]\n", done.stderr


def test_an_old_pytorch_is_named():
    done = python(
        "import torch\ntorch.__version__ = type(torch.__version__)('2.1.0')\nimport nn_host.torch"
    )
    assert "or later, not 2.1.0" in done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": True}, "no option 'frozen'. Its options are backend, strict, freeze"),
        ({"freeze": "no"}, "'freeze' takes a bool"),
        ({"weights": "q8_0"}, "'weights' needs 'freeze'"),
        ({"weights": "int8", "freeze": True}, "takes 'q8_0' or 'q4_0', not 'int8'"),
        ({"backend": "cuda"}, 'no backend.*"cuda"'),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        compiled(lambda x: x + 1, **options)(torch.ones(2))


def test_what_nn_lacks_runs_in_pytorch_and_is_counted():
    def function(x):
        return torch.fft.rfft(x.exp()).abs().sum() * x.lgamma()

    x = torch.rand(3, 8, requires_grad=True)
    with new_fallbacks() as counts, torch.no_grad():
        ours = compiled(function, strict=False)
        for _ in range(2):
            assert_near(ours(x), function(x))
    assert counts == {"aten._fft_r2c.default": 2, "aten.abs.default": 2, "aten.lgamma.default": 2}
    assert_same(function, x, strict=False)
    with pytest.raises(Exception, match=r"cannot run aten._fft_r2c.default.*'strict'"):
        compiled(function)(x)


def test_a_call_that_is_declined_as_it_runs_falls_back_with_nothing_done_twice():
    def function(total, x):
        total.add_(1)
        return (x + total) * (torch.randint(2**50, x.shape) >= 0) - 1

    x = torch.randn(4)
    totals = torch.zeros(4), torch.zeros(4)
    ours = compiled(function, strict=False)
    with new_fallbacks() as counts:
        for _ in range(2):
            assert_near(ours(totals[0], x), function(totals[1], x))
    assert totals[0].tolist() == [2] * 4
    assert counts == {"aten.randint.default": 2}
    with pytest.raises(nn_host.UnsupportedError, match="too wide"):
        compiled(function)(totals[0], x)
    assert totals[0].tolist() == [2] * 4


def test_a_fallback_in_the_backward_pass_gets_the_strides_that_it_expects():
    def function(x, w):
        y = torch.conv2d(x, w)
        return torch.fft.rfft(y.view(2, -1)).abs().sum() + y.square().lgamma()

    inputs = torch.randn(2, 4, 6, 6), torch.randn(5, 4, 3, 3)
    assert_same(function, *(each.requires_grad_() for each in inputs), strict=False)


@BACKENDS
def test_outputs_have_eagers_strides_and_aliasing(backend):
    def function(x, image, w):
        y = x.t() * 2
        return (
            y,
            y[1:, ::2],
            x[1],
            x + 1,
            x + 1,
            x.clone(),
            torch.zeros(3, 2),
            torch.conv2d(image, w),
        )

    def sharing(tensors):
        starts = [each.untyped_storage().data_ptr() for each in tensors]
        return [starts.index(start) for start in starts]

    for form in (torch.contiguous_format, torch.channels_last):
        inputs = (
            torch.randn(3, 4),
            torch.randn(2, 3, 5, 5).to(memory_format=form),
            torch.randn(4, 3, 2, 2),
        )
        ours = compiled(function, backend=backend)
        for _ in range(2):
            found, expected = ours(*inputs), function(*inputs)
            assert_near(found, expected)
            assert [each.stride() for each in found] == [each.stride() for each in expected]
            assert sharing([*inputs, *found]) == sharing([*inputs, *expected])


@BACKENDS
def test_a_written_output_does_not_change_the_next_run(backend):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.w = nn.Parameter(torch.ones(3))

        def forward(self, x):
            return self.w * 2, self.w.clone(), torch.tensor([1.0, 2.0]), x + self.w * 2

    model = Model().requires_grad_(False)
    ours = compiled(model, freeze=True, backend=backend)
    for _ in range(3):
        outputs = ours(torch.ones(3))
        assert_near(outputs, Model()(torch.ones(3)))
        for each in outputs:
            each.fill_(9)


@BACKENDS
def test_inputs_are_written(backend):
    def function(a, b, cache, place):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        cache[:, place] = a.sum()
        cache[0].mul_(2)
        return old, cache.sum()

    ours = [torch.randn(3), torch.randn(6)[::2], torch.zeros(2, 4), torch.tensor([1])]
    theirs = copy.deepcopy(ours)
    run = compiled(function, backend=backend)
    for _ in range(3):
        assert_near(run(*ours), function(*theirs))
        assert_near(ours, theirs)


def test_written_inputs_may_overlap():
    def function(a, b):
        a.add_(1)
        return a * b

    bases = torch.arange(6.0), torch.arange(6.0)
    for run, base in zip((compiled(function, strict=False), function), bases):
        assert run(base[:4], base[2:]).tolist() == [3, 8, 12, 20]
    assert_near(*bases)


@BACKENDS
def test_sizes_change(backend):
    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.GELU(), nn.Flatten(0, 1), nn.Softmax(-1))
    ours = compiled(model, backend=backend)
    for batch, length in [(2, 7), (3, 9), (5, 4), (3, 9), (3, 9), (1, 6), (0, 5), (5, 4)]:
        x = torch.randn(batch, 3, length, requires_grad=True)
        outputs = ours(x), model(x)
        assert_near(*outputs)
        assert_near(*(gradients(each, [x, *model.parameters()]) for each in outputs), floor=1)


def test_numbers_change():
    def function(x, count, scale):
        return x[:count] * scale + count, 1 / (x * scale), count * 2

    ours = compiled(function)
    x = torch.randn(9)
    for count, scale in [(2, 0.5), (3, 1.5), (4, -0.0), (4, 0.0), (3, 2.5), (3, 2.5)]:
        assert_near(ours(x, count, scale), function(x, count, scale))


def recordings():
    gc.collect()
    return sum(type(each) is _Recording for each in gc.get_objects())


@BACKENDS
@pytest.mark.parametrize("freeze", [False, True])
def test_a_growing_cache_needs_no_new_graphs(backend, freeze):
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.before, self.after = mlp(), mlp()

        def forward(self, x, cache, steps):
            q = self.before(x).view(1, 4, 1, 2)
            cache = torch.cat([cache, q[:, :2].sin()], 2)
            keys = cache[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
            y = nn.functional.scaled_dot_product_attention(q, keys, keys)
            steps.add_(1)
            return self.after(y.reshape(1, 8).repeat(1, 3) + x), cache

    model = Decoder().requires_grad_(False)
    backend = nn_host.open(backend, strict=True)
    ours = compiled(model, backend=backend, freeze=freeze)
    cache, steps, counts = torch.randn(1, 2, 3, 2), torch.zeros(()), []
    for _ in range(6):
        x = torch.randn(1, 24)
        found, expected = ours(x, cache, steps), model(x, cache, torch.zeros(()))
        assert_near(found, expected)
        cache = found[1]
        counts.append(recordings())
    assert steps == 6 and counts[0] < counts[1] == counts[-1]
    assert backend.counters().operations["attention"].kernels == 6


def test_keys_are_not_repeated_for_their_groups_of_heads():
    def function(q, k):
        k = k[:, :, None].expand(-1, -1, 64, -1, -1).flatten(1, 2)
        return nn.functional.scaled_dot_product_attention(q, k, k)

    backend, k = nn_host.open("cpu", strict=True, threads=1), torch.randn(1, 2, 4096, 16)
    assert_same(function, torch.randn(1, 128, 1, 16), k, backend=backend)
    assert backend.memory().peak < 16 * k.nbytes


def test_the_graphs_of_many_sizes_are_bounded():
    before = recordings()
    ours = compiled(lambda x: x.sum(), dynamic=True)
    for length in range(2, MOST_SIZES + 20):
        for _ in range(4):
            assert ours(torch.ones(length)) == length
    assert 0 < recordings() - before <= MOST_SIZES


def test_graph_breaks():
    def function(x):
        y = x.sin()
        return y * 2 if y.sum().item() > 0 else y.exp()

    ours = compiled(function)
    for sign in (1, -1, 1):
        x = (sign * torch.rand(5)).requires_grad_()
        outputs = ours(x), function(x)
        assert_near(*outputs)
        assert_near(*(gradients(each, [x]) for each in outputs))


@BACKENDS
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_shapes_may_depend_on_values(backend):
    def function(x):
        return x[x > 0].exp(), (x < 0).nonzero().t().reshape(-1)

    ours = compiled(function, fullgraph=True, backend=backend)
    for _ in range(3):
        x = torch.randn(4, 5)
        assert_near(ours(x), function(x))


@BACKENDS
@pytest.mark.parametrize("freeze", [False, True])
def test_changed_parameters_count(backend, freeze):
    model = mlp()
    ours = compiled(model, backend=backend, freeze=freeze)
    x = torch.randn(5, 24)
    changes = [
        lambda: None,
        lambda: model.load_state_dict(mlp().state_dict()),
        lambda: model[1].running_var.mul_(3),
        lambda: setattr(model[0].weight, "data", torch.randn(40, 24)),
    ]
    if not freeze:
        changes.append(lambda: model[3].weight.data.copy_(torch.randn(8, 40)))
    with torch.no_grad():
        for change in changes:
            change()
            for _ in range(2):
                assert_near(ours(x), model(x))


@BACKENDS
@pytest.mark.parametrize("weights", ["q8_0", "q4_0"])
def test_linear_layers_are_quantized_once_where_blocks_fit(backend, weights):
    layers = [nn.Linear(64, 96), nn.Linear(96, 40, bias=False), nn.Linear(40, 8)]
    model = nn.Sequential(layers[0], nn.ReLU(), *layers[1:]).requires_grad_(False)
    backend = nn_host.open(backend, strict=True)
    ours = compiled(model, backend=backend, freeze=True, weights=weights)

    def rounded(x, name):
        return torch.from_dlpack(backend.from_dlpack(x).quantize(name).dequantize(name))

    twin = copy.deepcopy(model)
    for layer in (twin[0], twin[2]):
        layer.weight.copy_(rounded(layer.weight, weights))

    def count(name):
        return backend.counters().operations[name].kernels

    for x in (torch.randn(2, 5, 64), torch.randn(5, 2, 64).transpose(0, 1)):
        y = ours(x)
        assert_near(y, twin(x), 0.015)
        assert weights == "q8_0" or (y - model(x)).abs().max() > 2 * (y - twin(x)).abs().max()
        before = count("quantize"), count("quantized_linear")
        ours(x)
        assert (count("quantize"), count("quantized_linear")) == (before[0], before[1] + 2)


def test_weights_leaves_buffers_and_training_alone(caplog):
    class Filter(nn.Linear):
        def forward(self, x):
            return super().forward(x) @ self.basis

    model, x = Filter(40, 32), torch.randn(3, 40)
    model.register_buffer("basis", torch.randn(32, 32))
    ours = compiled(model, freeze=True, weights="q4_0")
    with torch.no_grad():
        assert_near(ours(x), model(x))
    assert "no_grad" not in caplog.text
    assert_near(ours(x), model(x))
    assert "Use torch.no_grad()" in caplog.text


def test_frozen_models_of_one_class_keep_their_own_weights_and_are_freed():
    backend = nn_host.open("cpu", strict=True)
    models = [mlp(), mlp()]
    x = torch.randn(5, 24)
    with torch.no_grad():
        for model in models * 2:
            assert_near(compiled(model, backend=backend, freeze=True)(x), model(x))
    assert backend.memory().in_use > 0
    weight = weakref.ref(model[0].weight)
    del models, model
    gc.collect()
    assert weight() is None
    assert backend.memory().in_use == 0


def test_freeze_leaves_trained_parameters_alone():
    model = mlp().train()
    model[0].requires_grad_(False)
    twin = copy.deepcopy(model)
    x = torch.randn(5, 24)
    for each, forward in ((model, compiled(model, freeze=True)), (twin, twin)):
        for _ in range(3):
            forward(x).square().sum().backward()
            for p in each[1:].parameters():
                p.data -= 0.01 * p.grad
    assert_near(model.state_dict(), twin.state_dict())


@BACKENDS
def test_draws_follow_the_seed(backend):
    def function(x):
        return nn.functional.dropout(x, 0.25), torch.randn(4000), torch.randn(4000)

    ours = compiled(function, backend=backend)
    x = torch.ones(4000, requires_grad=True)
    torch.manual_seed(5)
    first, second = ours(x), ours(x)
    torch.manual_seed(5)
    assert_near((ours(x), ours(x)), (first, second), 0)
    assert not torch.equal(first[0], second[0]) and not torch.equal(first[1], first[2])
    assert abs((second[0] == 0).float().mean() - 0.25) < 0.03 and abs(second[1].std() - 1) < 0.05
    assert_near(torch.autograd.grad(second[0].sum(), x), [second[0]])


def test_integers_are_drawn_evenly():
    ours = compiled(lambda x: (torch.randint(-2, 3, x.shape), torch.randperm(len(x))))
    numbers, order = ours(torch.ones(5000))
    assert ((numbers + 2).bincount() - 1000).abs().max() < 150
    assert order.sort().values.tolist() == list(range(5000))
    assert abs(order[:2500].float().mean() - 2500) < 150


@BACKENDS
@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_an_unrolled_loop_has_eagers_gradients_and_saves_few_tensors(backend, cell):
    def function(x):
        state, total = None, 0
        for step in x:
            state = model(step, state)
            total = total + (state[0] if cell is nn.LSTMCell else state)
        return total

    model, saved, backend = cell(5, 6), [], nn_host.open(backend, strict=True)
    x = torch.randn(11, 40, 5, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        ours = compiled(function, backend=backend, fullgraph=True)(x)
    assert len(saved) < 2 * len(x)
    assert_near(*(gradients(each, [x, *model.parameters()]) for each in (ours, function(x))))
    served = backend.counters().operations
    assert served["sum"].kernels + served["sum"].composed < len(x)


def test_checkpointing():
    def function(x, w):
        block = lambda x: (x @ w).relu().sin()
        return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)

    assert_same(
        function, torch.randn(4, 5, requires_grad=True), torch.randn(5, 6, requires_grad=True)
    )


@BACKENDS
def test_a_bad_index_is_an_exception_and_the_next_call_works(backend):
    table = nn.Embedding(5, 3)
    ours = compiled(table, backend=backend)
    for _ in range(2):
        with pytest.raises(IndexError):
            ours(torch.tensor([1, 5]))
        assert_near(ours(torch.tensor([1, 4])), table.weight[[1, 4]])


def test_a_model_trains_on_the_plugin_of_forty_lines(c_plugin, root):
    tiny = nn_host.open(c_plugin("tiny", root / "examples/c-plugin/tiny.c"))
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))
    twin, x = copy.deepcopy(model), torch.randn(32, 6)
    histories = []
    with new_fallbacks() as counts:
        for each, forward in ((model, compiled(model, backend=tiny, strict=False)), (twin, twin)):
            optimizer, losses = torch.optim.SGD(each.parameters(), lr=0.5), []
            for _ in range(20):
                optimizer.zero_grad()
                losses.append(nn.functional.cross_entropy(forward(x), x[:, :3].argmax(1)))
                losses[-1].backward()
                optimizer.step()
            histories.append(torch.stack(losses))
    assert_near(*histories)
    assert histories[0][-1] < histories[0][0] / 2 and not counts
    served = tiny.counters().operations
    assert served["matmul"].kernels >= 3 * 20 and served["relu"].kernels == 20


def test_an_error_in_a_kernel_is_an_exception_and_the_process_goes_on(mock):
    backend = nn_host.open(mock)
    for _ in range(2):
        with pytest.raises(nn_host.PluginError, match="the fuse has blown"):
            compiled(torch.relu, backend=backend, strict=False)(torch.ones(3))
    assert compiled(torch.neg, backend=backend, strict=False)(torch.ones(1)).item() == -1


def test_a_bad_index_between_recorded_pieces_is_no_fallback():
    w, table = torch.randn(4, 4), torch.randn(5, 3)
    ours = compiled(lambda i: ((w @ w).relu() @ w).sin() * 2 + table[i].sum(), dynamic=None)
    for places in ([1, 2], [1, 2, 3], [1, 2, 99], [1, -2, 0]):
        with pytest.raises(IndexError, match="99") if 99 in places else contextlib.nullcontext():
            ours(torch.tensor(places))


def test_a_run_that_starts_over_draws_what_later_ones_do():
    def function(x):
        return nn.functional.dropout(x, 0.5) * (torch.randint(2**50, x.shape) >= 0)

    ours, results = compiled(function, strict=False), []
    for _ in range(2):
        torch.manual_seed(1)
        results.append(ours(torch.ones(64)))
    assert torch.equal(*results)


@torch.inference_mode()
def test_freeze_leaves_alone_what_may_change_unseen():
    model, x = mlp(), torch.randn(5, 24)
    torch._dynamo.mark_static_address(x)
    ours = compiled(model, freeze=True)
    for changed in (x, x, model[1].running_mean):
        changed.add_(1)
        assert_near(ours(x), model(x))


def test_freeze_lets_go_of_replaced_weights():
    model, x = mlp().requires_grad_(False), torch.randn(5, 24)
    ours, counts = compiled(model, freeze=True), []
    for _ in range(3):
        model[0].weight.data = torch.randn(40, 24)
        assert_near(ours(x), model(x))
        counts.append(recordings())
    assert len(set(counts)) == 1


def test_threads_share_a_model():
    model = mlp()
    ours = compiled(model, freeze=True, dynamic=True)

    @torch.no_grad()
    def serve(rows):
        x = torch.full((2 + rows % 7, 24), rows / 50)
        assert_near(ours(x), model(x))

    serve(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(200)))


def test_a_forked_loader_feeds_a_model_and_can_run_one():
    model = nn.Linear(256, 256).requires_grad_(False)
    ours = compiled(model)
    data = torch.randn(4, 256, 256)
    ours(data[0])
    loader = torch.utils.data.DataLoader(
        list(data), batch_size=None, collate_fn=ours, num_workers=2, multiprocessing_context="fork"
    )
    for batch, x in zip(loader, data, strict=True):
        assert_near(ours(batch), model(model(x)))


def test_ctrl_c_interrupts_and_leaves_the_model_usable():
    ours = compiled(lambda x: x @ x, dynamic=True)
    ours(torch.ones(9, 9))
    # A job in the background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        for count in range(10**5):
            ours(torch.ones(2 + count % 300, 2 + count % 300))
    assert ours(torch.ones(3, 3)).tolist() == [[3] * 3] * 3
