"""Compares the gpt2, resnet and fine-tune examples with transformers and timm, on each backend.

Needs `pip install torch transformers timm`. The exit status is 1 if anything differs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-3
PROMPT = "The meaning of life"
TOKENS = 32
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LOSS_TOLERANCE = 1e-4


class Examples:
    """The example programs, built with the plugins of these backends."""

    def __init__(self, backends: list[str], profile: str, folder: Path) -> None:
        self.folder = folder
        target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
        self.built = target / ("debug" if profile == "dev" else profile)
        plugins = sorted({backend.split(":")[0] for backend in backends})
        packages = ["nn-models", "nn-cli", *(f"nn-plugin-{name}" for name in plugins)]
        build = ["cargo", "build", f"--profile={profile}", "--features=nn-models/pretrained"]
        subprocess.run([*build, *(f"--package={name}" for name in packages)], cwd=ROOT, check=True)
        for name in plugins:
            library = folder / f"libnn_{name}.{'dylib' if sys.platform == 'darwin' else 'so'}"
            library.symlink_to(self.built / library.name)
            manifest = subprocess.check_output([self.built / "nn", "manifest", library])
            (folder / f"{name}.toml").write_bytes(manifest)

    def output(self, program: str, backend: str, *args: str, given: str = "") -> str:
        """Runs one in strict mode, so that the backend itself computes everything."""
        ours = {"NN_PLUGIN_PATH": str(self.folder), "NN_STRICT": "1", "NN_BACKEND": backend}
        command = [str(self.built / program), *args]
        return subprocess.check_output(command, env=os.environ | ours, input=given, text=True)

    def run(self, program: str, backend: str, *args: str) -> dict[str, torch.Tensor]:
        dump = self.folder / f"{program}-{backend}.safetensors"
        self.output(program, backend, "--dump", str(dump), *args)
        return dict(load_file(dump))


def report(name: str, ours: torch.Tensor, theirs: torch.Tensor, same: dict[str, bool]) -> bool:
    error = (ours - theirs).abs().max().item()
    passed = error <= TOLERANCE and all(same.values())
    notes = "".join(f", {what} {'the same' if ok else 'DIFFERENT'}" for what, ok in same.items())
    print(f"{'ok' if passed else 'FAILED':6} {name}: logits within {error:.1e}{notes}", flush=True)
    return passed


def compare_gpt2(examples: Examples, backends: list[str], name: str) -> list[bool]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    prompt = transformers.AutoTokenizer.from_pretrained(name)(PROMPT)["input_ids"]
    tokens, logits = list(prompt), []
    for _ in range(TOKENS):
        logits.append(model(torch.tensor([tokens])).logits[0, -1])
        tokens.append(int(logits[-1].argmax()))
    results = []
    for backend in backends:
        ours = examples.run("gpt2", backend, PROMPT, f"--model={name}", f"--tokens={TOKENS}")
        same = {
            "prompt": ours["prompt"].tolist() == prompt,
            f"{TOKENS} greedy tokens": ours["tokens"].tolist() == tokens[len(prompt) :],
        }
        results.append(report(f"{name} on {backend}", ours["logits"], torch.stack(logits), same))
    return results


def compare_resnet(examples: Examples, backends: list[str], name: str, image: Path) -> list[bool]:
    """The two resize an image a little differently, so the logits are compared on our input."""
    model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    likeliest = int(model(prepare(Image.open(image).convert("RGB"))[None]).argmax())
    results = []
    for backend in backends:
        ours = examples.run("resnet", backend, str(image), f"--model={name}")
        same = {"class from the file": int(ours["logits"].argmax()) == likeliest}
        results.append(report(f"{name} on {backend}", ours["logits"], model(ours["input"]), same))
    return results


def fine_tune(lines: list[tuple[int, str]]) -> list[float]:
    """The losses of the fine-tune example, by PyTorch."""
    model = transformers.AutoModel.from_pretrained(MINILM, add_pooling_layer=False).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    head = torch.nn.Linear(384, 2)
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    for part in (model.embeddings, model.encoder.layer[:2]):
        part.requires_grad_(False)
    body = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(body, lr=1e-4, weight_decay=0.01)
    optimizer.add_param_group({"params": head.parameters(), "lr": 3e-3, "weight_decay": 0})
    schedule = transformers.get_constant_schedule_with_warmup(optimizer, 4)
    losses = []
    for first in list(range(0, len(lines), 8)) * 5:
        labels, texts = zip(*lines[first : first + 8], strict=True)
        batch = tokenizer(list(texts), padding=True, return_tensors="pt")
        is_real = batch["attention_mask"][..., None]
        means = (model(**batch).last_hidden_state * is_real).sum(1) / is_real.sum(1)
        loss = torch.nn.functional.cross_entropy(head(means), torch.tensor(labels))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_([*body, *head.parameters()], 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def compare_fine_tuning(examples: Examples, backends: list[str]) -> list[bool]:
    things = ["The soup", "Our room by the harbour", "That film", "The last part of the walk"]
    verdicts = ["was awful", "was a delight", "bored us all evening", "could not be better"]
    lines = [(at % 2, f"{thing} {it}.") for thing in things for at, it in enumerate(verdicts)]
    with torch.enable_grad():
        theirs = fine_tune(lines)
    results = []
    for backend in backends:
        given = "".join(f"{label}\t{text}\n" for label, text in lines)
        ours = map(float, examples.output("fine-tune", backend, given=given).split())
        errors = [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
        results.append(all(error <= LOSS_TOLERANCE for error in errors))
        print(
            f"{'ok' if results[-1] else 'FAILED':6} fine-tuning on {backend}: {len(errors)} losses "
            f"from {theirs[0]:.3f} to {theirs[-1]:.3f}, within {max(errors):.1e}"
        )
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    gpu = "metal" if sys.platform == "darwin" else "vulkan"
    parser.add_argument("backends", nargs="*", default=["cpu", gpu])
    parser.add_argument("--gpt2", default="distilbert/distilgpt2")
    parser.add_argument("--resnet", default="timm/resnet18.a1_in1k")
    parser.add_argument("--image", type=Path, help="the default is a drawn fractal")
    parser.add_argument("--profile", default="dev", help="Cargo's profile")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        examples = Examples(args.backends, args.profile, Path(folder))
        image = args.image or Path(folder) / "fractal.png"
        if not args.image:
            bands = [Image.effect_mandelbrot((400, 300), (-2, -1, 1, 1), n) for n in (20, 50, 100)]
            Image.merge("RGB", bands).save(image)
        results = compare_resnet(examples, args.backends, args.resnet, image)
        results += compare_gpt2(examples, args.backends, args.gpt2)
        results += compare_fine_tuning(examples, args.backends)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
