"""Models with their published weights, which are downloaded."""

import torch
import transformers as hf
from comparing import assert_near, compiled


def test_minilm_gives_the_same_embeddings():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model = hf.AutoTokenizer.from_pretrained(name), hf.AutoModel.from_pretrained(name)
    ours = compiled(model, freeze=True, fullgraph=True)
    texts = ["A cat sleeps.", "The tide came in before we had left the island.", "Why?", "It rains"]
    for batch in (texts[:2], texts[1:], texts):
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        with torch.no_grad():
            assert_near(ours(**inputs).last_hidden_state, model(**inputs).last_hidden_state)


def test_smollm_generates_the_same_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    chat = [{"role": "user", "content": "Explain how a rainbow forms."}]
    inputs = hf.AutoTokenizer.from_pretrained(name).apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    settings = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False}
    expected = model.generate(**inputs, **settings)
    model.forward = compiled(model.forward, freeze=True, fullgraph=True)
    for _ in range(2):
        assert model.generate(**inputs, **settings).tolist() == expected.tolist()
