"""The run that a Hugging Face `Trainer` would make, found by letting a copy of it go through the motions."""

import copy
import functools
import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np
import torch
from torch.nn import functional

from circuitc.ir.errors import InputError, TraceError, UnsupportedError
from circuitc.pytorch import optimizers
from circuitc.pytorch.checking import STEPS, Witness, errors_as_ours
from circuitc.pytorch.loading import OTHER_ROWS, Numbering, Recording, first_digest, warn_if_reordered
from circuitc.pytorch.objectives import Objective, warn
from circuitc.pytorch.padding import IGNORED_LABEL
from circuitc.pytorch.spool import taken_apart
from circuitc.pytorch.state import in_modes, own_randomness, preserved

Loss = Callable[[Any, Any], Any]

_REFUSED = {
    "deepspeed": "leave it out",
    "fsdp": "leave it out",
    "use_liger_kernel": "leave it out",
    "neftune_noise_alpha": "leave it out, or add the noise in a hook of the embedding",
    "load_best_model_at_end": "it chooses a step by the data, so give that step as max_steps",
    "packing": "it joins rows, which could then not be deleted one by one",
    "padding_free": "it joins rows, which could then not be deleted one by one",
}
_MEDDLING = ["train_begin", "epoch_begin", "epoch_end", "step_begin", "substep_end", "step_end"]
_MEDDLING += ["pre_optimizer_step", "optimizer_step", "evaluate"]
_TARGETS = ("labels", "shift_labels", "start_positions", "end_positions")
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


def require_followable(trainer: Any) -> None:
    import transformers

    if not isinstance(trainer, transformers.Trainer):
        raise TraceError(f"expected a transformers.Trainer, not {type(trainer).__name__}")
    if trainer.state.global_step:
        raise InputError(
            "this Trainer has already run, and its model no longer has the weights that it started from; "
            "make a new Trainer of a freshly loaded model, and call from_trainer before train()"
        )
    args, model = cast(Any, trainer.args), cast(torch.nn.Module, trainer.model)
    found = {
        f"{name}={getattr(args, name)!r}": advice
        for name, advice in _REFUSED.items()
        if getattr(args, name, None)
    }
    if trainer.model_init is not None:
        found["model_init"] = "give model=model_init()"
    if args.world_size > 1 or args.device.type != "cpu":
        found[f"a run on {args.world_size} × {args.device.type}"] = (
            "give use_cpu=True, and the whole batch to one process"
        )
    if args.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"):
        found[f"lr_scheduler_type={args.lr_scheduler_type.value!r}"] = "use a fixed schedule"
    for callback in trainer.callback_handler.callbacks:
        kind = type(callback)
        if isinstance(callback, transformers.EarlyStoppingCallback):
            found[kind.__name__] = "it chooses a step by the data, so give that step as max_steps"
        elif kind.__module__.partition(".")[0] not in ("transformers", "trl") and any(
            getattr(kind, f"on_{event}") is not getattr(transformers.TrainerCallback, f"on_{event}")
            for event in _MEDDLING
        ):
            warn(
                f"the callback {kind.__name__} is not run; if it changes the training, the learner's is "
                "another one"
            )
    if found:
        raise UnsupportedError(
            "circuitc cannot follow " + "; nor ".join(f"{name}: {advice}" for name, advice in found.items())
        )
    groups = trainer.optimizer.param_groups if trainer.optimizer and args.max_grad_norm > 0 else []
    held = {id(own) for group in groups for own in group["params"]}
    loose = [name for name, own in model.named_parameters() if own.requires_grad and id(own) not in held]
    if held and loose:
        warn(
            f"the Trainer clips by a norm that counts {loose[0]}, which its optimiser does not hold, and the "
            "learner does not count it; give such parameters requires_grad=False"
        )
    if is_mixed(trainer):
        warn(
            f"{'bf16' if args.bf16 else 'fp16'}=True rounds to half precision, and the learner trains in "
            "float32; turn it off to get the same weights"
        )


def is_mixed(trainer: Any) -> bool:
    return bool(trainer.args.bf16 or trainer.args.fp16)


class Rehearsal:
    """Only the first `real_steps` run the model. The others record their batches, rates and generators."""

    def __init__(self, trainer: Any, loss: Loss | None, real_steps: int = STEPS) -> None:
        self._trainer, self._given, self._real_steps = _stand_in(trainer), loss, real_steps
        self.model = trainer.model
        self.settings: list[list[optimizers.Settings]] = []
        self.divisors: list[float] = []  # of each batch's sum, or negated, of its mean
        self.optimizer: torch.optim.Optimizer | None = None
        self._divided_by = "nothing"
        own, kind = self._trainer, type(trainer)
        own.training_step = self._training_step
        own.get_train_dataloader = functools.partial(self._listen, kind.get_train_dataloader)
        own.evaluate, own.log = self._evaluate, lambda *_, **__: None
        with preserved(self.model), own_randomness(), in_modes(dict.fromkeys(self.model.modules(), True)):
            self.witness = Witness(self.model)
            self.objective = Objective(self.model, loss or _unknown)
            self.recording = Recording(self.objective)
            own.add_callback(self._callback())
            with errors_as_ours(f"this {kind.__name__}"):
                if first_digest(_loader_of(trainer)) != first_digest(_loader_of(trainer)):
                    raise InputError(OTHER_ROWS)
                own.train()
        if not self.settings:
            raise InputError("this Trainer would take no step")
        warn_if_reordered(_loader_of(trainer), self.recording.rows[0])

    def _callback(self) -> Any:
        import transformers

        def on_epoch_begin(*_: Any, **__: Any) -> None:
            self.numbering.start_epoch()
            self.recording.epochs.append(0)

        def on_pre_optimizer_step(*_: Any, **__: Any) -> None:
            optimizer = self._trainer.optimizer.optimizer  # within accelerate's wrapper
            self.optimizer = self.optimizer or optimizers.copied(optimizer)
            if len(self.settings) < self._real_steps:
                self.witness.see_gradients()
            self.settings.append(list(map(optimizers.settings_of, optimizer.param_groups)))
            self.recording.ends[-1] = True

        def on_optimizer_step(*_: Any, **__: Any) -> None:
            if len(self.settings) <= self._real_steps:
                self.witness.see_end()

        events = [on_epoch_begin, on_pre_optimizer_step, on_optimizer_step]
        return type("Listener", (transformers.TrainerCallback,), {own.__name__: own for own in events})()

    def _listen(self, get_loader: Callable[[Any], Any]) -> Any:
        loader = get_loader(self._trainer)
        self.numbering = Numbering(getattr(loader, "base_dataloader", loader))
        return loader

    def _evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """Going through a loader takes a number from the generator, which dropout then does not get."""
        datasets = self._trainer.eval_dataset
        for name in datasets if isinstance(datasets, dict) else [None]:
            for _batch in self._trainer.get_eval_dataloader(name):
                pass
        self._trainer.control.should_evaluate = False
        return {}

    def _real_step(self, model: Any, batch: Any, items: Any) -> torch.Tensor:
        return type(self._trainer).training_step(self._trainer, model, dict(batch), items)

    def _training_step(self, model: Any, batch: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        recording, items = self.recording, num_items_in_batch
        if not recording.rows:
            self._find_loss(model, batch, items)
        batches = self._trainer.current_gradient_accumulation_steps
        self.divisors.append(
            {"items": float(items or 1), "batches": -batches, "nothing": -1}[self._divided_by]
        )
        recording.ends.append(False)
        recording.epochs[-1] += 1
        if len(self.settings) >= self._real_steps:
            recording.add(batch, self.numbering.of(batch))
            return torch.zeros(())
        with own_randomness():
            recording.add(batch, self.numbering.of(batch))
        return self._real_step(model, batch, items)

    def _find_loss(self, model: Any, batch: Any, items: Any) -> None:
        """The terms and the divisor that give the Trainer's own number. Odd divisors tell the ways apart."""
        if "labels" in batch and (batch["labels"] == IGNORED_LABEL).all():  # which would show nothing
            batch = {**batch, "labels": torch.zeros_like(batch["labels"])}
        trainer, (skeleton, tensors) = self._trainer, taken_apart(batch)
        batches, items = trainer.current_gradient_accumulation_steps, None if items is None else 3 * items + 1
        trainer.current_gradient_accumulation_steps = 2
        with preserved(self.model), own_randomness():
            expected = float(self._real_step(model, batch, items))
        trainer.current_gradient_accumulation_steps = batches
        for loss in [self._given] if self._given else _usual_losses(trainer, batch):
            self.objective.loss = loss
            with preserved(self.model), own_randomness():
                try:
                    values, *counted = self.objective.plainly(skeleton, tensors)
                except TraceError:
                    if self._given:
                        raise
                    continue
            values = (values[counted[0] != 0] if counted else values).detach()
            ways = {
                "items": values.sum() / (items or np.nan),
                "batches": values.mean() / 2,
                "nothing": values.mean(),
            }
            for divisor, found in ways.items():
                if abs(float(found) - expected) <= (1e-2 if is_mixed(trainer) else 1e-5) * abs(expected):
                    self._divided_by = divisor
                    return
        raise UnsupportedError(
            f"the loss of this {type(trainer).__name__} is not the mean of "
            + (
                "the terms that loss= gives"
                if self._given
                else "a usual loss of its logits, as with a compute_loss of your own or a router's extra loss"
            )
            + "; give from_trainer a loss=, where loss(model, batch) has a term for each row or token"
        )

    def weigh(self, terms: np.ndarray, ends: np.ndarray) -> np.ndarray:
        divisors = np.array(self.divisors)
        return 1 / np.where(divisors > 0, divisors, -divisors * np.maximum(terms, 1))


def _unknown(model: Any, batch: Any) -> None:
    raise AssertionError("the loss is found on the first batch")


def _stand_in(trainer: Any) -> Any:
    """A Trainer of the same model and data that writes and reports nothing."""
    import transformers
    from transformers.trainer_callback import CallbackHandler

    own = copy.copy(trainer)
    own.args = args = copy.copy(trainer.args)
    args.save_strategy, args.metric_for_best_model = transformers.trainer_utils.SaveStrategy.NO, None
    args.push_to_hub = args.torch_compile = args.auto_find_batch_size = False
    held = {id(parameter): parameter for parameter in trainer.model.parameters()}
    own.optimizer, own.lr_scheduler = copy.deepcopy((trainer.optimizer, trainer.lr_scheduler), held)
    own.data_collator = _with_own_generators(trainer.data_collator)
    own.control = transformers.TrainerControl()
    own.callback_handler = CallbackHandler(
        [transformers.DefaultFlowCallback], own.model, own.processing_class, own.optimizer, own.lr_scheduler
    )
    if hasattr(own, "_metrics"):  # TRL's
        own._metrics = copy.deepcopy(own._metrics)
    return own


def _loader_of(trainer: Any) -> Any:
    """A new loader of the training set, without accelerate's wrapper."""
    with own_randomness():
        loader = _stand_in(trainer).get_train_dataloader()
    return getattr(loader, "base_dataloader", loader)


def _with_own_generators(collator: Any) -> Any:
    """A collator with `seed=` keeps a generator, which only the user's own run may move."""
    own = copy.copy(collator)
    for name, field in getattr(own, "__dict__", {}).items():
        if isinstance(field, _GENERATORS) and field is not torch.default_generator:
            setattr(own, name, copy.deepcopy(field))
    return own


def _usual_losses(trainer: Any, batch: Mapping[str, Any]) -> Iterator[Loss]:
    smoothing = trainer.args.label_smoothing_factor
    if "start_positions" in batch:
        yield _of_answers
    elif "labels" in batch and batch["labels"].is_floating_point():
        yield from (
            functools.partial(_of_entries, own)
            for own in (functional.mse_loss, functional.binary_cross_entropy_with_logits)
        )
    elif "labels" in batch and batch["labels"].ndim == 2 and batch["labels"].shape[1] > 1:
        is_dynamic = getattr(trainer.args, "loss_type", None) == "dft"
        for shift in (True, False):
            yield functools.partial(next_tokens, shift=shift, smoothing=smoothing, is_dynamic=is_dynamic)
    elif "labels" in batch:
        yield lambda model, batch: functional.cross_entropy(
            _logits(model, batch),
            batch["labels"].reshape(-1),
            reduction="none",
            label_smoothing=smoothing,
        )


def _output(model: Any, batch: Mapping[str, Any], *names: str) -> list[torch.Tensor]:
    """The model gets no labels, unless it demands them, or makes its decoder's inputs from them."""
    labels = inspect.signature(model.forward).parameters.get("labels")
    needs_labels = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    needs_labels |= labels is not None and labels.default is labels.empty
    outputs = model(**{name: own for name, own in batch.items() if needs_labels or name not in _TARGETS})
    if isinstance(outputs, tuple | list):  # in which any loss comes first
        outputs = dict(zip(names, outputs[needs_labels:]))
    elif not isinstance(outputs, Mapping):
        outputs = {"logits": outputs}
    if missing := [name for name in names if name not in outputs]:
        raise TraceError(f"the model gives no {missing[0]}")
    return [outputs[name] for name in names]


def _logits(model: Any, batch: Mapping[str, Any]) -> torch.Tensor:
    return _output(model, batch, "logits")[0]


def next_tokens(
    model: Any, batch: Mapping[str, Any], shift: bool = True, smoothing: float = 0.0, is_dynamic: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """Term t is the loss of the token at place t + 1, or without `shift` of the label at place t."""
    logits, labels = _logits(model, batch), batch["labels"]
    if shift:
        labels = batch.get("shift_labels", functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL))
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    terms = functional.cross_entropy(
        logits.flatten(0, 1), labels.flatten(), reduction="none", label_smoothing=smoothing
    )
    terms = terms * (-terms).exp().detach() if is_dynamic else terms
    return terms.reshape(labels.shape), labels != IGNORED_LABEL


def _of_entries(loss: Callable[..., torch.Tensor], model: Any, batch: Mapping[str, Any]) -> torch.Tensor:
    logits = _logits(model, batch)
    return (
        loss(logits, batch["labels"].reshape(logits.shape).to(logits.dtype), reduction="none")
        .reshape(len(logits), -1)
        .mean(1)
    )


def _of_answers(model: Any, batch: Mapping[str, Any]) -> torch.Tensor:
    start, end = (
        functional.cross_entropy(logits, batch[f"{side}_positions"].reshape(-1), reduction="none")
        for side, logits in zip(("start", "end"), _output(model, batch, "start_logits", "end_logits"))
    )
    return (start + end) / 2
