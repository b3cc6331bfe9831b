"""Tiny random models of Hugging Face's families train as in PyTorch, in float32 and with their dropout."""

import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy
from torch_models import ROWS, TOKENS, VOCABULARY, classifying, of_text, rows_of, texts, trained_by_loop

from circuitc import pytorch

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::circuitc.pytorch.ImportMismatch")]

SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
WORDS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
GROUPED = SIZES | WORDS | {"num_key_value_heads": 1, "head_dim": 4}
TWO_SIDED = WORDS | {"d_model": 8, "decoder_start_token_id": 1}
TWO_SIDED |= {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 8)]
}
PATCHES = SIZES | {"image_size": 8, "patch_size": 4}


def of_tokens(logits, batch):
    terms = cross_entropy(logits[:, :-1].transpose(1, 2), batch["ids"][:, 1:], reduction="none")
    return terms, batch["mask"][:, 1:] == 1


def causal(model, batch):
    return of_tokens(model(input_ids=batch["ids"], attention_mask=batch["mask"]).logits, batch)


def translating(model, batch):
    return of_tokens(model(batch["ids"].flip(1), batch["mask"], batch["ids"]).logits, batch)


def transcribing(model, batch):
    return of_tokens(model(batch["image"][:, 0, :4, :8], decoder_input_ids=batch["ids"]).logits, batch)


def of_image(model, batch):
    size = model.config.image_size
    return classifying(model, (batch["image"][..., :size, :size], batch["labels"]))


def matching(model, batch):
    scores = model(batch["ids"], batch["image"][..., :8, :8], batch["mask"]).logits_per_text
    return -torch.nn.functional.logsigmoid(scores.diagonal())


def recurrent(model, batch):
    return cross_entropy(
        model(batch["image"][:, 0, :TOKENS, :2])[0][:, -1], batch["labels"], reduction="none"
    )


def from_config(head, kind, **settings):
    return lambda: getattr(transformers, f"AutoModel{head}").from_config(
        transformers.AutoConfig.for_model(kind, **settings)
    )


def classifier(kind, **settings):
    return from_config("ForSequenceClassification", kind, **WORDS | settings), of_text


def decoder(kind, **settings):
    return from_config("ForCausalLM", kind, **settings), causal


def vision(kind, **settings):
    return from_config("ForImageClassification", kind, **settings), of_image


ZOO = {
    "distilbert": classifier("distilbert", dim=8, n_layers=1, n_heads=2, hidden_dim=8),
    "roberta": classifier("roberta", **SIZES),
    "modernbert": classifier(
        "modernbert", **SIZES | {"num_hidden_layers": 2}, local_attention=2, cls_token_id=1, sep_token_id=2
    ),
    "deberta-v2": classifier(
        "deberta-v2", **SIZES, relative_attention=True, position_buckets=4, pos_att_type=["p2c", "c2p"]
    ),
    "t5": (
        from_config("ForSeq2SeqLM", "t5", **WORDS, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2),
        translating,
    ),
    "bart": (from_config("ForSeq2SeqLM", "bart", **TWO_SIDED), translating),
    "whisper": (
        from_config("ForSpeechSeq2Seq", "whisper", **TWO_SIDED, num_mel_bins=4, max_source_positions=4),
        transcribing,
    ),
    "qwen2": decoder("qwen2", **GROUPED),
    "qwen3": decoder("qwen3", **GROUPED),
    "mistral": decoder("mistral", **GROUPED, sliding_window=2),
    "gemma2": decoder("gemma2", **GROUPED, sliding_window=2),
    "gemma3": decoder("gemma3_text", **GROUPED, sliding_window=2),
    "gpt-neox": decoder("gpt_neox", **SIZES | WORDS, rotary_pct=0.5),
    "opt": decoder("opt", **SIZES | WORDS, ffn_dim=8, word_embed_proj_dim=4),
    "phi": decoder("phi", **SIZES | WORDS),
    "mamba": decoder("mamba", **WORDS, hidden_size=8, num_hidden_layers=1, state_size=2),
    "mixtral": decoder("mixtral", **GROUPED, num_local_experts=3),
    "vit": vision("vit", **PATCHES),
    "convnext": vision(
        "convnext", image_size=16, num_stages=2, hidden_sizes=[4, 4], depths=[1, 1], drop_path_rate=0.2
    ),
    "efficientnet": vision(
        "efficientnet",
        image_size=16,
        width_coefficient=0.1,
        depth_coefficient=1.0,
        hidden_dim=128,
        kernel_sizes=[3, 3],
        in_channels=[32, 16],
        out_channels=[16, 24],
        strides=[1, 2],
        num_block_repeats=[1, 2],
        expand_ratios=[1, 2],
        initializer_range=0.3,
    ),
    "mobilenet": vision("mobilenet_v1", image_size=32, depth_multiplier=0.01, min_depth=2),
    "clip": (
        from_config("", "clip", text_config=SIZES | WORDS, vision_config=PATCHES, projection_dim=4),
        matching,
    ),
    "lstm": (lambda: torch.nn.LSTM(2, 3, 2, batch_first=True, dropout=0.5, bidirectional=True), recurrent),
}


@pytest.mark.parametrize("family", ZOO)
def test_a_family_trains_as_in_pytorch(family):
    torch.manual_seed(0)
    make, loss = ZOO[family]
    model, data = make().train(), texts() | {"image": torch.randn(ROWS, 3, 32, 32)}
    loader = torch.utils.data.DataLoader(range(ROWS), 5, True, collate_fn=lambda rows: rows_of(data, rows))
    # The check must bear Adam's usual ε, with which a gradient that is only rounding makes a whole step.
    pytorch.learner(model, loss, loader, torch.optim.AdamW(model.parameters()), tier="interpreter")
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    learner = pytorch.learner(model, loss, loader, optimizer, epochs=2, tier="interpreter", check=False)
    trained_by_loop(model, loss, loader, optimizer, epochs=2)
    assert pytorch.distance(learner, model) < 1e-4
