"""`pytorch.from_trainer` gives the weights of `trainer.train()`."""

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


def assert_same_weights(trainer, tolerance=1e-4):
    learner = pytorch.from_trainer(trainer)
    trainer.train()
    assert learner.steps == trainer.state.global_step
    assert pytorch.distance(learner, trainer.model) < tolerance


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
    torch.manual_seed(0)
    words, sizes = tokenizer(), {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(
        vocab_size=len(words), num_hidden_layers=1, initializer_range=0.3, **sizes
    )
    rows = [{**words(text), "label": len(text) % 2} for text in word_rows(14)]
    settings = transformers.TrainingArguments(tmp_path, **SETTINGS | {"adam_epsilon": 1e-5})
    model = transformers.BertForSequenceClassification(config)
    assert_same_weights(transformers.Trainer(model, settings, train_dataset=rows, processing_class=words))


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
