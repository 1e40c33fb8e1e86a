"""The example models on ONNX Runtime, timm and transformers."""

import io
import warnings

import onnxruntime
import timm
import torch
import transformers

from turns import Variants, serve

PROMPT = "The meaning of life"
TOKENS = 32


def resnet() -> Variants:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    image, file = torch.randn(1, 3, 224, 224), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (image,), file, input_names=["image"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    feed = {"image": image.numpy()}
    yield "onnxruntime", lambda: session.run(None, feed)
    model = model.to(memory_format=torch.channels_last)
    image = image.to(memory_format=torch.channels_last)
    yield "torch channels-last", lambda: model(image)


def gpt2() -> Variants:
    """A plain greedy loop over the key-value cache, which is faster than `generate`."""
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    prompt = torch.tensor([transformers.AutoTokenizer.from_pretrained(name)(PROMPT)["input_ids"]])

    def generate() -> None:
        tokens, cache = prompt, None
        for _ in range(TOKENS):
            output = model(tokens, cache=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = output.logits[:, -1:].argmax(-1), output.cache

    yield "transformers", generate


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    with torch.no_grad():
        serve(
            lambda name: resnet() if name == "model/resnet18" else gpt2(),
            units={"model/distilgpt2": TOKENS},
        )
