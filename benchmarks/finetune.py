"""A LoRA fine-tune on texts of their natural lengths, against eager PyTorch and Bergson's MAGIC.

It needs Debian's fortunes, and beside the `bench` extra:
    pip install --no-deps bergson==2.5.1 torchopt optree jaxtyping wadler_lindig natsort petname \
        simple-parsing docstring_parser graphviz
Each side runs in a process of its own, so that its peak memory is its own.
"""

import harness  # isort: skip

import argparse
import concurrent.futures
import logging
import multiprocessing
import resource
import tempfile
import warnings
from pathlib import Path

import numpy as np

MODELS = {"distilgpt2": "distilbert/distilgpt2", "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
BATCH, LIMIT, QUERY_LIMIT, RATE, EPS_ROOT = 4, 128, 24, 5e-4, 1e-8


def prepared(name: str, texts: int, queries: int, attention: str = "sdpa") -> tuple:
    import peft
    import torch
    import transformers

    warnings.simplefilter("ignore", UserWarning)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    entries = [
        " ".join(own.split()) for own in Path("/usr/share/games/fortunes/work").read_text().split("\n%\n")
    ]
    rows = [
        ids
        for ids in transformers.AutoTokenizer.from_pretrained(MODELS[name])(entries).input_ids
        if len(ids) > 3
    ]
    base = transformers.AutoModelForCausalLM.from_pretrained(
        MODELS[name], dtype=torch.float32, attn_implementation=attention
    )
    base.config.use_cache = False
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=16, lora_alpha=16, target_modules="all-linear")
    ).eval()
    return model, [ids[:LIMIT] for ids in rows[:texts]], [ids[:QUERY_LIMIT] for ids in rows[-queries:]]


def collate(rows: list[list[int]]) -> dict:
    import torch

    labels = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, -100)
    return {"input_ids": labels.clamp(min=0), "attention_mask": (labels >= 0).long(), "labels": labels}


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def ours(name: str, texts: int, queries: int, cache: str, is_cold: bool) -> dict:
    import os

    import torch

    from circuitc import pytorch
    from circuitc.finetuning.tuning import mean_loss, next_tokens

    os.environ["CIRCUITC_CACHE"] = cache
    (model, rows, asked), found = prepared(name, texts, queries), {}
    loader = torch.utils.data.DataLoader(rows, BATCH, collate_fn=collate)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0)

    def ready() -> None:
        found["learner"] = pytorch.learner(
            model, next_tokens, loader, optimizer, eps_root=EPS_ROOT, check=False
        )
        found["queries"] = pytorch.queries(model, mean_loss, collate(asked), check=False)

    def ask() -> None:
        found["tokens"] = found["learner"].influence(found["queries"], by="token", check=False)

    times = {"ready": harness.timed(ready), "influence": harness.timed(ask), "memory": peak()}
    if not is_cold and queries == 1:
        times["training"] = harness.timed(found["learner"].train)
    return times | {
        "tokens": [own[:, 0] for own in found["tokens"]],
        "padded": sum(own["labels"].numel() for own in loader),
    }


def eager(name: str, texts: int) -> float:
    import torch

    model, rows, _ = prepared(name, texts, 1)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0, fused=True)
    model(**collate([rows[0][:4]])).loss.backward()

    def train() -> None:
        for batch in torch.utils.data.DataLoader(rows, BATCH, collate_fn=collate):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()

    return harness.timed(train)


def bergson(name: str, texts: int, queries: int) -> dict:
    import torch
    import torchopt
    from bergson.magic.data_stream import DataStream
    from bergson.magic.trainer import BackwardState, Trainer
    from bergson.utils.math import weighted_causal_lm_ce
    from datasets import Dataset

    logging.disable(logging.INFO)  # importing the peer sends every library's log among the tables
    model, rows, asked = prepared(name, texts, queries, "eager")  # the others have no second derivative
    model.get_base_model().loss_function = weighted_causal_lm_ce
    trainer, start = Trainer.initialize(model, torchopt.adamw(RATE, weight_decay=0.0, eps_root=EPS_ROOT))
    data, scores = (
        DataStream(Dataset.from_dict({"input_ids": rows}), BATCH, weight_shape=(len(rows), LIMIT)),
        [],
    )

    def run() -> None:
        with tempfile.TemporaryDirectory() as folder:
            state = trainer.train(start, data, inplace=True, save_dir=folder, save_mode="all")
            adjoints = []
            for ids in map(torch.tensor, asked):
                with state.activate(model) as params:
                    loss = torch.nn.functional.cross_entropy(
                        model(input_ids=ids[None]).logits[0, :-1], ids[1:]
                    )
                    adjoints.append(dict(zip(params, torch.autograd.grad(loss, list(params.values())))))
            data.requires_grad = True
            for gradients in adjoints:
                moments = [
                    own for own in torchopt.pytree.tree_leaves(state.opt_state) if own.is_floating_point()
                ]
                adjoint = BackwardState(
                    gradients, list(map(torch.zeros_like, moments)), torch.zeros_like(data.weights)
                )
                result = trainer.backward(
                    folder, data, adjoint, state, inplace=True, save_mode="all", cleanup=False
                )
                scores.append(-result.weight_grads.detach().numpy())

    return {"influence": harness.timed(run), "memory": peak(), "tokens": scores[0]}


def apart(function, *arguments):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def one_query(name: str, texts: int, cache: str) -> None:
    cold = apart(ours, name, 2 * BATCH, 1, cache, True)
    print(
        f"\n{name}: from the loaded model to a first influence on two steps, with an empty cache: "
        f"{cold['ready'] + cold['influence']:.0f} s"
    )
    own, theirs = apart(ours, name, texts, 1, cache, False), apart(bergson, name, texts, 1)
    tokens = sum(len(row) + 1 for row in own["tokens"])
    harness.heading(f"{name}: {texts} texts of {tokens} tokens, {own['padded']} when padded")
    harness.row("a training", own["training"], "eager PyTorch", apart(eager, name, texts))
    harness.row("training and one query", own["influence"], "Bergson", theirs["influence"])
    harness.row("the same, with the import", own["ready"] + own["influence"], "Bergson", theirs["influence"])
    harness.row("peak memory", own["memory"], "Bergson", theirs["memory"], "GB")
    padded = np.array([np.pad(row, (0, LIMIT - len(row))) for row in own["tokens"]])
    rows, each = (
        np.linalg.norm(a - b) / np.linalg.norm(b)
        for a, b in [(padded.sum(1), theirs["tokens"].sum(1)), (padded, theirs["tokens"])]
    )
    print(f"\nThe scores differ from Bergson's by {rows:.1e} for rows, and {each:.1e} for tokens.")


def many_queries(name: str, texts: int, cache: str) -> None:
    own, theirs = apart(ours, name, texts, 16, cache, False), apart(bergson, name, texts, 16)
    harness.heading(f"{name}: {texts} texts")
    harness.row("training and 16 queries", own["influence"], "Bergson", theirs["influence"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--texts", type=int, default=16)
    parser.add_argument(
        "--many", nargs="*", default=["distilgpt2"], help="the models that also get 16 queries"
    )
    options = parser.parse_args()
    for model_name in options.models:
        with tempfile.TemporaryDirectory() as code:
            one_query(model_name, options.texts, code)
            if model_name in options.many:
                many_queries(model_name, 2 * BATCH, code)
