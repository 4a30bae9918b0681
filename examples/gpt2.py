"""GPT-2 in plain NumPy with its published weights: the same greedy text fused and eager, and the speed of each."""

import argparse
import json
import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fuse

PROMPT = (
    "For most of its history, the lighthouse was kept by one family, who wrote down the weather, the passing ships and "
    "the price of oil every evening. When the last keeper retired, a historian opened the notebooks and found that"
)


class Model(NamedTuple):
    weights: dict
    """Under their published names."""
    layers: int
    heads: int

    def empty_cache(self):
        """For each layer, room for the keys and values of every position."""
        positions, width = self.weights["wpe.weight"].shape
        return np.zeros((self.layers, 2, self.heads, positions, width // self.heads), np.float32)


def linear(x, weights, name):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layer_norm(x, weights, name):
    scaled = (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + 1e-5)
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def attention(projected, keys, values, start):
    """Add the new positions to the cache, and let each attend to itself and those before it."""
    count, (heads, _, size) = projected.shape[0], keys.shape
    stop = start + count
    q, k, v = projected.reshape(count, 3, heads, size).transpose(1, 2, 0, 3)
    keys[:, start:stop], values[:, start:stop] = k, v
    scores = q @ keys[:, :stop].mT / math.sqrt(size)
    scores = np.where(np.arange(stop) <= start + np.arange(count)[:, None], scores, -np.inf)
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    mixed = shares / shares.sum(axis=-1, keepdims=True) @ values[:, :stop]
    return mixed.transpose(1, 0, 2).reshape(count, heads * size)


@fuse.jit(strict=True)
def next_logits(model, cache, tokens, start):
    """The scores of the token after `tokens`, which follow the `start` positions that are in the cache."""
    w = model.weights
    x = w["wte.weight"][tokens] + w["wpe.weight"][start : start + tokens.shape[0]]
    for layer, (keys, values) in enumerate(cache):
        h = f"h.{layer}"
        projected = linear(layer_norm(x, w, f"{h}.ln_1"), w, f"{h}.attn.c_attn")
        x = x + linear(attention(projected, keys, values, start), w, f"{h}.attn.c_proj")
        x = x + linear(gelu(linear(layer_norm(x, w, f"{h}.ln_2"), w, f"{h}.mlp.c_fc")), w, f"{h}.mlp.c_proj")
    return w["wte.weight"] @ layer_norm(x[-1], w, "ln_f")


class Run(NamedTuple):
    tokens: list
    prompt_rate: float
    generation_rate: float


def generate(step, model, prompt, count):
    """Greedily choose `count` tokens, and measure tokens per second."""
    cache = model.empty_cache()
    began = time.perf_counter()
    tokens = [int(step(model, cache, np.array(prompt), 0).argmax())]
    prompted = time.perf_counter()
    for start in range(len(prompt), len(prompt) + count - 1):
        tokens.append(int(step(model, cache, np.array(tokens[-1:]), start).argmax()))
    return Run(tokens, len(prompt) / (prompted - began), (count - 1) / (time.perf_counter() - prompted))


def compare(model, prompt, count):
    """Print the speed of NumPy and of fuse, and return the tokens on which they agree."""
    # The first tokens compile, and bring the weights into memory.
    generate(next_logits, model, prompt, 3)
    traces = next_logits.stats().traces
    runs = {
        "NumPy": generate(next_logits.__wrapped__, model, prompt, count),
        "fused": generate(next_logits, model, prompt, count),
    }
    print(f"tokens per second, for a prompt of {len(prompt)} and {count} generated")
    for name, run in runs.items():
        print(f"  {name}: prompt {run.prompt_rate:.0f}, generation {run.generation_rate:.1f}")
    print(f"traces: {traces} for the first 3 tokens, {next_logits.stats().traces - traces} more as the cache grew")
    if runs["fused"].tokens != runs["NumPy"].tokens:
        raise SystemExit(f"the tokens differ: {runs}")
    return runs["fused"].tokens


def download(name):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
    model = Model(load_file(hf_hub_download(name, "model.safetensors")), config["n_layer"], config["n_head"])
    return model, Tokenizer.from_pretrained(name).compile()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=100, help="how many to generate")
    options = parser.parse_args()
    model, tokenizer = download("openai-community/gpt2")
    prompt, positions = tokenizer.encode(options.prompt).ids, len(model.weights["wpe.weight"])
    if not prompt or not 3 <= options.tokens <= positions - len(prompt):
        parser.error(f"give a prompt and ask for at least 3 tokens; together they may be {positions} tokens long")
    tokens = compare(model, prompt, options.tokens)
    print(f"\nboth wrote:\n{tokenizer.decode(prompt + tokens)}")


if __name__ == "__main__":
    main()
