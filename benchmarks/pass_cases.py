"""The trainings on which estimates from a few passes are scored, each with 1,000 unseen queries."""

import functools
import random
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from trainings import all_names

import circuitc as cc
from circuitc.models import convnet, microgpt, mlp

QUERIES = 1000
FORTUNES = Path("/usr/share/games/fortunes")  # Debian's fortunes
IMAGE_TRAINING: dict[str, Any] = {
    "hidden": [64, 32],
    "optimizer": cc.optim.Adam(2e-3, eps=1e-6),
    "batches": cc.Batches(50, epochs=3, seed=0),
}


class Case(NamedTuple):
    learner: cc.Learner
    queries: cc.Queries


def pooled_fashion(part: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    from group_cases import fashion

    images, labels = fashion(part)
    return images[:count].reshape(count, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(count, -1), labels[:count]


def _classified(params: Any, example: Any) -> cc.Tensor:
    return cc.nn.cross_entropy(mlp.logits(params, example[0]), example[1])


def images(rows: int = 2000, is_usual: bool = False) -> Case:
    """A: an MLP of 196-64-32-10 on Fashion-MNIST; or the same, trained as `mlp.learner` usually is."""
    options = {"hidden": IMAGE_TRAINING["hidden"]} if is_usual else IMAGE_TRAINING
    learner = mlp.learner(*pooled_fashion("train", rows), **options)
    return Case(learner, cc.Queries(_classified, pooled_fashion("t10k", QUERIES)))


def names() -> Case:
    """B: microgpt from scratch on 1,000 names."""
    texts = all_names()
    learner = microgpt.learner(texts[:1000], optimizer=cc.optim.Adam(5e-3, eps=1e-4), batches=cc.Batches(4))
    unseen = microgpt.encode(texts[1000 : 1000 + QUERIES], learner.training.layout.context["vocabulary"], 16)
    return Case(learner, cc.Queries(lambda params, example: microgpt.loss(params, example, 4), unseen))


def fortunes() -> list[str]:
    files = sorted(path for path in FORTUNES.iterdir() if not path.suffix and "art" not in path.name)
    texts = sorted(
        {" ".join(own.split()) for path in files for own in path.read_text("latin-1").split("\n%\n")}
    )
    random.Random(0).shuffle(texts)
    return texts


@functools.cache
def language_model() -> tuple[Any, Any]:
    """distilgpt2 with LoRA on its last block, cut to the vocabulary that occurs, and texts of 16 tokens."""
    import peft
    import torch
    import transformers

    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenised = transformers.AutoTokenizer.from_pretrained(name)(fortunes()[:3000], truncation=True)[
        "input_ids"
    ]
    used, ids = torch.tensor([own[:16] for own in tokenised if len(own) >= 16][: 512 + QUERIES]).unique(
        return_inverse=True
    )
    rows = model.transformer.wte.weight.data[used]
    model.resize_token_embeddings(len(used))
    model.transformer.wte.weight.data[:] = rows
    model.config.use_cache = False
    torch.manual_seed(0)
    adapters = peft.LoraConfig(r=8, target_modules=r".*h\.5\..*c_(attn|proj|fc)", fan_in_fan_out=True)
    return peft.get_peft_model(model, adapters).eval(), ids


def text_loss(model: Any, ids: Any) -> Any:
    from torch.nn import functional

    logits = model(input_ids=ids).logits[:, :-1]
    return (
        functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none")
        .view(len(ids), -1)
        .mean(1)
    )


def fine_tune(epochs: int = 1) -> Case:
    """C, and with three epochs D: that model on 512 texts."""
    import torch

    from circuitc import pytorch

    model, ids = language_model()
    optimizer = torch.optim.Adam([own for own in model.parameters() if own.requires_grad], 5e-4)
    batches = cc.Batches(16, epochs, seed=0)
    learner = pytorch.learner(model, text_loss, ids[:512], optimizer, batches, eps_root=1e-8, check=False)
    return Case(learner, pytorch.queries(model, text_loss, ids[512:], check=False))


def digits() -> Case:
    """E: a convolutional network on scikit-learn's digits, by clipped SGD with momentum."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    pixels, labels = pixels[order].reshape(-1, 8, 8, 1) / 16, labels[order]
    learner = convnet.learner(pixels[QUERIES:], labels[QUERIES:], clip=1.0)

    def loss(params: Any, example: Any) -> cc.Tensor:
        return cc.nn.cross_entropy(convnet.logits(params, example[0]), example[1])

    return Case(learner, cc.Queries(loss, (pixels[:QUERIES], labels[:QUERIES])))


# How to make each, its passes, and for how many queries the exact influences are taken.
CASES = {
    "A": (images, 64, QUERIES),
    "B": (names, 64, QUERIES),
    "C": (fine_tune, 24, 12),
    "D": (functools.partial(fine_tune, 3), 48, 8),
    "E": (digits, 64, QUERIES),
}
