"""`pytorch.from_trainer` gives the weights of `trainer.train()`."""

import functools

import numpy as np
import pytest
import torch
import transformers
from torch_texts import language_model, tokenizer, word_rows

import circuitc as cc
from circuitc import pytorch

SETTINGS = {
    "per_device_train_batch_size": 3,
    "gradient_accumulation_steps": 2,
    "num_train_epochs": 2,
    "learning_rate": 1e-2,
    "warmup_steps": 1,
    "weight_decay": 0.1,
    "max_grad_norm": 0.5,
    "use_cpu": True,
    "disable_tqdm": True,
}


def plain_trainer(folder, model, kind=transformers.Trainer, **changes):
    words, given = tokenizer(), {key: changes.pop(key) for key in ["callbacks"] if key in changes}
    rows = [words(text) for text in word_rows(14)]
    return kind(
        model,
        transformers.TrainingArguments(folder, **SETTINGS | changes),
        transformers.DataCollatorForLanguageModeling(words, mlm=False),
        rows,
        rows[:2],
        **given,
    )


def sft_trainer(folder, model, **changes):
    import datasets
    import trl

    texts = word_rows(14)
    table = datasets.Dataset.from_dict(
        {"prompt": [own[:1] for own in texts], "completion": [own[1:] for own in texts]}
    )
    settings = trl.SFTConfig(folder, **SETTINGS | {"bf16": False} | changes)
    return trl.SFTTrainer(model, settings, train_dataset=table, processing_class=tokenizer())


def assert_same_weights(trainer, **options):
    learner = pytorch.from_trainer(trainer, **options)
    trainer.train()
    assert learner.steps == trainer.state.global_step
    assert pytorch.distance(learner, trainer.model) < 1e-4


@pytest.mark.quick_one_in(2)
@pytest.mark.parametrize(
    ("make", "lora", "dropout"),
    [
        (plain_trainer, False, 0.1),
        (sft_trainer, True, 0.1),
        *(
            pytest.param(plain_trainer, *own, marks=pytest.mark.slow)
            for own in [(False, 0), (True, 0), (True, 0.1)]
        ),
        *(
            pytest.param(sft_trainer, *own, marks=pytest.mark.slow)
            for own in [(False, 0), (True, 0), (False, 0.1)]
        ),
    ],
)
def test_a_language_model(make, lora, dropout, tmp_path):
    assert_same_weights(make(tmp_path, language_model(lora=lora, dropout=dropout)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"eval_strategy": "steps", "eval_steps": 1, "max_steps": 4, "lr_scheduler_type": "cosine"},
        {"label_smoothing_factor": 0.1, "dataloader_drop_last": True, "optim": "sgd"},
    ],
    ids=["evaluated", "smoothed"],
)
def test_other_options(changes, tmp_path):
    assert_same_weights(plain_trainer(tmp_path, language_model(dropout=0.1), **changes))


def test_a_classifier(tmp_path):
    model = encoder(transformers.BertForSequenceClassification)
    assert_same_weights(trainer_of(tmp_path, model, lambda ids: {"label": ids[0] % 2}))


def test_what_cannot_be_followed_is_named(tmp_path):
    class Squaring(transformers.Trainer):
        def compute_loss(self, *arguments, **keywords):
            return super().compute_loss(*arguments, **keywords) ** 2

    class Meddling(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            pass

    model = language_model()
    before = [own.detach().numpy().copy() for own in model.parameters()]
    for changes, message in [
        ({"kind": Squaring}, "loss of this Squaring .* loss="),
        ({"neftune_noise_alpha": 5.0}, "neftune_noise_alpha=5.0"),
        ({"optim": "adafactor"}, "Adafactor has no rule"),
        ({"callbacks": [transformers.EarlyStoppingCallback()]}, "EarlyStoppingCallback"),
    ]:
        with pytest.raises(cc.CircuitError, match=message):
            pytorch.from_trainer(plain_trainer(tmp_path, model, **changes))
    assert all(map(np.array_equal, before, (own.detach() for own in model.parameters())))
    assert not list(tmp_path.iterdir())
    trainer = plain_trainer(tmp_path, model, callbacks=[Meddling()], max_steps=1)
    with pytest.warns(pytorch.ImportMismatch, match="callback Meddling"):
        pytorch.from_trainer(trainer, check=False)
    trainer.train()
    with pytest.raises(cc.CircuitError, match="has already run"):
        pytorch.from_trainer(trainer)


def encoder(kind, **changes):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "num_hidden_layers": 1}
    return kind(
        transformers.BertConfig(vocab_size=len(tokenizer()), initializer_range=0.3, **sizes, **changes)
    )


def trainer_of(folder, model, targets=lambda ids: {}, collator=None, **changes):
    words = tokenizer()
    words.mask_token = "<unknown>"
    rows = [{**words(text), **targets(words(text).input_ids)} for text in word_rows(14)]
    settings = transformers.TrainingArguments(folder, **SETTINGS | {"adam_epsilon": 1e-5} | changes)
    return transformers.Trainer(model, settings, collator and collator(words), rows, processing_class=words)


def masking(folder, **options):
    collator = functools.partial(transformers.DataCollatorForLanguageModeling, **options)
    return trainer_of(folder, encoder(transformers.BertForMaskedLM), collator=collator)


def translating(folder):
    torch.manual_seed(0)
    sizes = {"vocab_size": 15, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0, **sizes))
    return trainer_of(folder, model, lambda ids: {"labels": ids[1:]}, transformers.DataCollatorForSeq2Seq)


class DemandingLabels(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(15, 2)

    def forward(self, input_ids, labels):
        logits = self.table(input_ids[:, 0])
        return torch.nn.functional.cross_entropy(logits, labels), logits


def first_token(folder):
    def collator(words):
        return lambda rows: transformers.default_data_collator(
            [row | {"input_ids": row["input_ids"][:1]} for row in rows]
        )

    return trainer_of(folder, DemandingLabels(), lambda ids: {"labels": ids[0] % 2}, collator)


OTHER_TRAINERS = {
    "a collator with a seed": lambda folder: masking(folder, mlm_probability=0.5, seed=3),
    "batches without a label": lambda folder: masking(folder, mlm_probability=0.08),
    "a model that demands labels": first_token,
    "an encoder and a decoder": translating,
    "regression": lambda folder: trainer_of(
        folder,
        encoder(transformers.BertForSequenceClassification, num_labels=1),
        lambda ids: {"label": ids[0] / 7},
    ),
    "labelled tokens": lambda folder: trainer_of(
        folder,
        encoder(transformers.BertForTokenClassification),
        lambda ids: {"labels": [own % 2 for own in ids]},
        transformers.DataCollatorForTokenClassification,
    ),
    "answers": lambda folder: trainer_of(
        folder,
        encoder(transformers.BertForQuestionAnswering),
        lambda ids: {"start_positions": ids[0] % 2, "end_positions": 2},
    ),
    "checkpoints, by length": lambda folder: plain_trainer(
        folder,
        language_model(True, 0.1),
        gradient_checkpointing=True,
        train_sampling_strategy="group_by_length",
    ),
}


@pytest.mark.quick_one_in(4)
@pytest.mark.parametrize("name", OTHER_TRAINERS)
def test_other_heads_and_collators(name, tmp_path):
    assert_same_weights(OTHER_TRAINERS[name](tmp_path), tier="interpreter")


def test_a_collator_whose_generator_is_out_of_reach_is_refused(tmp_path):
    generator = np.random.default_rng(0)

    def collator(words):
        return lambda rows: words.pad(
            [row | {"label": int(generator.integers(99))} for row in rows], return_tensors="pt"
        )

    with pytest.raises(cc.CircuitError, match="other rows"):
        pytorch.from_trainer(trainer_of(tmp_path, language_model(), collator=collator))


def test_a_clipped_gradient_that_the_optimiser_does_not_hold_is_named(tmp_path):
    trainer = plain_trainer(tmp_path, language_model())
    trainer.optimizer = torch.optim.SGD(trainer.model.lm_head.parameters(), 0.1)
    with pytest.warns(pytorch.ImportMismatch, match="norm that counts model.embed_tokens.weight"):
        pytorch.from_trainer(trainer, check=False)
