"""The fine-tune of a causal language model, as a learner."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence

from circuitc import pytorch
from circuitc.deletion.learner import Learner
from circuitc.extras import require
from circuitc.finetuning.texts import Tokens
from circuitc.ir.errors import InputError
from circuitc.pytorch.padding import IGNORED_LABEL
from circuitc.pytorch.transformers_trainer import next_tokens
from circuitc.training.queries import Queries


class Settings(NamedTuple):
    """A rank of 0 trains every weight."""

    rank: int
    rate: float
    eps_root: float
    epochs: int
    batch: int
    seed: int


def load(name: str) -> tuple[Any, Any]:
    """The model and its tokenizer. Only safetensors are read, and no code that comes with a model is run."""
    transformers = require("transformers", "finetune")
    transformers.utils.logging.disable_progress_bar()
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {name} as a causal language model: {error}") from None
    if tokenizer.mask_token is not None and not getattr(model.config, "is_decoder", True):
        raise InputError(
            f"{name} is an encoder, which does not predict the next token; circuitc.pytorch.learner takes "
            "any loss"
        )
    model.config.use_cache = False
    return model.eval(), tokenizer


def collate(rows: Sequence[Tokens]) -> dict[str, torch.Tensor]:
    ids, counted = (
        pad_sequence([torch.tensor(own) for own in column], True)
        for column in zip(*(row[:2] for row in rows))
    )
    mask = torch.arange(ids.shape[1]) < torch.tensor([[len(row.ids)] for row in rows])
    return {
        "input_ids": ids,
        "attention_mask": mask.long(),
        "labels": ids.masked_fill(~counted, IGNORED_LABEL),
    }


def mean_loss(model: Any, batch: Any) -> torch.Tensor:
    terms, counted = next_tokens(model, batch)
    return terms.sum(1) / counted.sum(1)


class FineTune:
    """AdamW without dropout or weight decay, with a number under its root and a rate that falls to zero."""

    def __init__(self, model: Any, rows: Sequence[Tokens], settings: Settings, **options: Any) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            if settings.rank:
                peft = require("peft", "finetune")
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "fan_in_fan_out")
                    adapters = peft.LoraConfig(
                        r=settings.rank, lora_alpha=2 * settings.rank, target_modules="all-linear"
                    )
                    model = peft.get_peft_model(model, adapters).eval()
            self.model = model
            loader: Any = torch.utils.data.DataLoader(rows, settings.batch, shuffle=True, collate_fn=collate)  # type: ignore[arg-type]
            trained = [own for own in model.parameters() if own.requires_grad]
            optimizer = torch.optim.AdamW(trained, settings.rate, betas=(0.9, 0.99), weight_decay=0)
            scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, settings.epochs * len(loader))
            self.learner: Learner = pytorch.learner(
                model,
                next_tokens,
                loader,
                optimizer,
                epochs=settings.epochs,
                scheduler=scheduler,
                eps_root=settings.eps_root,
                **options,
            )

    def losses_on(self, rows: Sequence[Tokens], check: bool = True) -> Queries:
        """The mean loss of each row's tokens that count."""
        return pytorch.queries(self.model, mean_loss, collate(rows), check=check)
