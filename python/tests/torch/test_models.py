"""Other people's models, made small, give eager's outputs and gradients with no fallback."""

import copy

import diffusers
import pytest
import timm
import torch
import transformers as hf
from comparing import assert_near, compiled, gradients

TOKENS = torch.randint(1, 99, (2, 9), generator=torch.Generator().manual_seed(1))
PADDED = {
    "input_ids": TOKENS,
    "attention_mask": (torch.arange(9) < torch.tensor([[9], [6]])).long(),
}
TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": 48, "vocab_size": 99}


def images(name, side, **changes):
    return timm.create_model(name, num_classes=10, **changes), {"x": torch.randn(4, 3, side, side)}


def bert():
    config = hf.BertConfig(
        **TRANSFORMER, num_attention_heads=4, hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    return hf.BertForMaskedLM(config), PADDED


def llama():
    config = hf.LlamaConfig(**TRANSFORMER, num_attention_heads=4, num_key_value_heads=2)
    return hf.LlamaForCausalLM(config), PADDED


def whisper():
    config = hf.WhisperConfig(
        d_model=32,
        vocab_size=99,
        num_mel_bins=8,
        max_source_positions=12,
        **dict.fromkeys(["encoder_layers", "decoder_layers"], 1),
        **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
        **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 48),
        **dict.fromkeys(
            ["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0
        ),
    )
    inputs = {"input_features": torch.randn(2, 8, 24), "decoder_input_ids": TOKENS}
    return hf.WhisperForConditionalGeneration(config), inputs


def t5():
    config = hf.T5Config(
        vocab_size=99, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, dropout_rate=0
    )
    return hf.T5ForConditionalGeneration(config), {**PADDED, "decoder_input_ids": TOKENS[:, :5]}


def unet():
    model = diffusers.UNet2DModel(
        block_out_channels=(16, 32),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=4,
    )
    return model, {"sample": torch.randn(2, 3, 16, 16), "timestep": torch.tensor([3, 40])}


MODELS = {
    "resnet": lambda: images("test_resnet", 64),
    "mobilenetv3": lambda: images("mobilenetv3_small_050", 64),
    "vit": lambda: images("vit_tiny_patch16_224", 48, img_size=48, depth=2),
    "bert": bert,
    "llama": llama,
    "whisper": whisper,
    "t5": t5,
    "unet": unet,
}


def build(name):
    model, inputs = MODELS[name]()
    # Many scales start at 0 or 1, which would hide a branch or a mistake.
    for module in model.modules():
        if "Norm" in type(module).__name__:
            for key, tensor in module.state_dict().items():
                if tensor.is_floating_point():
                    tensor.uniform_(
                        *((0.5, 1.5) if key in ("weight", "running_var") else (-0.2, 0.2))
                    )
    return model, inputs


def is_near_a_kink(model, inputs):
    """Whether rounding could flip a ReLU, which would change the gradients by far more."""
    model, least = copy.deepcopy(model), [1]
    for module in model.modules():
        if isinstance(module, torch.nn.ReLU):
            module.register_forward_pre_hook(lambda _, x: least.append(x[0].abs().min().item()))
    model(**inputs)
    return min(least) < 1e-5


def result(output):
    return output if torch.is_tensor(output) else output[0]


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
@pytest.mark.parametrize("name", MODELS)
def test_inference(name, backend):
    model, inputs = build(name)
    model.eval()
    ours = compiled(model, backend=backend, freeze=True, fullgraph=True)
    with torch.no_grad():
        for _ in range(2):
            assert_near(result(ours(**inputs)), result(model(**inputs)))


@pytest.mark.parametrize("backend", ["cpu", "vulkan"])
@pytest.mark.parametrize("name", MODELS)
def test_training(name, backend):
    model, inputs = build(name)
    twin = copy.deepcopy(model.train())
    ours = compiled(model, backend=backend, fullgraph=True)
    while "x" in inputs and is_near_a_kink(twin, inputs):
        inputs["x"].normal_()
    for _ in range(2):
        outputs = [result(each(**inputs)) for each in (ours, twin)]
        assert_near(*outputs)
        found, expected = (
            gradients(output, [p for p in each.parameters() if p.requires_grad])
            for output, each in zip(outputs, (model, twin))
        )
        # A bias before a norm has a gradient of 0, and only rounding errors to show.
        largest = max(each.abs().max().item() for each in expected)
        assert_near(found, expected, 1e-3, floor=largest / 100)
        assert_near(dict(model.named_buffers()), dict(twin.named_buffers()), floor=0.01)


@pytest.mark.parametrize("name", ["resnet", "bert"])
def test_autocast(name):
    model, inputs = build(name)
    model.eval()

    def outcome(forward, is_cast):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_cast):
            output = result(forward(**inputs))
        assert (output.dtype == torch.bfloat16) == is_cast
        return output, torch.cat(
            [each.flatten() for each in gradients(output, list(model.parameters()))]
        )

    outcomes = outcome(compiled(model), True), outcome(model, True), outcome(model, False)
    for ours, theirs, exact in zip(*outcomes):
        assert (ours - exact).norm() < 2 * (theirs - exact).norm()
