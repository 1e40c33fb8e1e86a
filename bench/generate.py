"""Times transformers' `generate` with the model compiled for nn, beside the eager one."""

import argparse
import copy
import statistics
import sys
import time
from typing import Any

import torch
import transformers

from ours import duration, row
from turns import PAUSE

TOKENS = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=5, help="how often each side has a turn")
    parser.add_argument("--no-freeze", action="store_true")
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    eager = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    ours = copy.deepcopy(eager)
    options = {"freeze": not args.no_freeze, "strict": True}
    ours.forward = torch.compile(ours.forward, backend="nn", options=options)

    def turn(model: Any, length: int) -> tuple[float, list[int]]:
        chat = [{"role": "user", "content": "Explain how a rainbow forms." + " Be brief." * length}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        time.sleep(PAUSE)
        start = time.perf_counter()
        tokens = model.generate(
            **inputs, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False
        )
        return time.perf_counter() - start, tokens.tolist()

    # The second length makes Dynamo compile for any. Each later one is new too.
    warming = sum(turn(ours, length)[0] for length in range(2))
    turn(eager, 0)
    pairs = [(turn(ours, 2 + n), turn(eager, 2 + n)) for n in range(args.rounds)]
    if any(own[1] != theirs[1] for own, theirs in pairs):
        sys.exit("the tokens differ")
    times = (statistics.median(seconds for seconds, _ in side) for side in zip(*pairs, strict=True))
    ratio = statistics.median(theirs[0] / own[0] for own, theirs in pairs)
    print(f"| {TOKENS} tokens | nn | eager | ratio | warming |\n|---|--:|--:|--:|--:|")
    row(args.model, *map(duration, times), f"{ratio:.2f}", duration(warming))


if __name__ == "__main__":
    main()
