"""Ten published PyTorch models, with random weights, and what is timed of each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import timm
import torch
import transformers
from torch import nn


class Workload(NamedTuple):
    model: nn.Module
    inputs: dict[str, torch.Tensor]
    result: Callable[[Any], torch.Tensor] = lambda output: output


def randomize_norms(model: nn.Module) -> None:
    """Many scales start at 0 or 1, which would hide a branch or a mistake."""
    for module in model.modules():
        if "Norm" in type(module).__name__:
            tensors = [
                *module.named_parameters(recurse=False),
                *module.named_buffers(recurse=False),
            ]
            for name, tensor in tensors:
                if name in ("weight", "running_var"):
                    tensor.data.uniform_(0.5, 1.5)
                elif name in ("bias", "running_mean"):
                    tensor.data.normal_(0, 0.1)


def images(name: str, batch: int, side: int) -> Workload:
    return Workload(timm.create_model(name), {"x": torch.randn(batch, 3, side, side)})


def minilm(batch: int, tokens: int) -> Workload:
    config = transformers.BertConfig(
        num_hidden_layers=6,
        hidden_size=384,
        num_attention_heads=12,
        intermediate_size=1536,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    lengths = torch.randint(tokens // 2, tokens, (batch, 1))
    inputs = {
        "input_ids": torch.randint(config.vocab_size, (batch, tokens)),
        "attention_mask": (torch.arange(tokens) < lengths).long(),
    }
    return Workload(transformers.BertModel(config), inputs, lambda out: out.last_hidden_state)


def llama(tokens: int) -> Workload:
    config = transformers.LlamaConfig(
        num_hidden_layers=6,
        hidden_size=576,
        num_attention_heads=9,
        num_key_value_heads=3,
        intermediate_size=1536,
        vocab_size=49152,
        tie_word_embeddings=True,
    )
    inputs = {"input_ids": torch.randint(config.vocab_size, (1, tokens))}
    return Workload(transformers.LlamaForCausalLM(config), inputs, lambda out: out.logits)


class CellLoop(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        state = (torch.zeros_like(x[0]), torch.zeros_like(x[0]))
        outputs = []
        for step in x:
            state = self.cell(step, state)
            outputs.append(state[0])
        return torch.stack(outputs)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "infer/resnet50": lambda: images("resnet50", 1, 224),
    "infer/mobilenetv3": lambda: images("mobilenetv3_large_100", 1, 224),
    "infer/vit": lambda: images("vit_small_patch16_224", 1, 224),
    "infer/minilm_query": lambda: minilm(1, 16),
    "infer/minilm_batch": lambda: minilm(32, 64),
    "infer/llama_prompt": lambda: llama(128),
    "train/resnet18": lambda: images("resnet18", 16, 112),
    "train/mobilenetv3": lambda: images("mobilenetv3_small_100", 16, 128),
    "train/minilm": lambda: minilm(16, 64),
    "train/lstm_cell": lambda: Workload(CellLoop(128), {"x": torch.randn(32, 32, 128)}),
}
