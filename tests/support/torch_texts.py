"""A tiny language model, a tokenizer and texts, none of which needs a download."""

import numpy as np
import torch
import transformers

WORDS = ["<pad>", "<end>", "<unknown>", *"abcdefghijkl"]


def tokenizer():
    import tokenizers

    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unknown>")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "eos_token": "<end>", "unk_token": "<unknown>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special)


def word_rows(count, longest=9):
    generator = np.random.default_rng(0)
    return [" ".join(generator.choice(WORDS[3:], generator.integers(3, longest + 1))) for _ in range(count)]


def language_model(lora=False, dropout=0.0, layers=1, width=8):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": width,
        "intermediate_size": width,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    }
    tokens = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    config = transformers.LlamaConfig(
        num_hidden_layers=layers, attention_dropout=dropout, initializer_range=0.3, **sizes, **tokens
    )
    model = transformers.LlamaForCausalLM(config)
    if not lora:
        return model
    import peft

    settings = peft.LoraConfig(r=2, target_modules="all-linear", lora_dropout=dropout, task_type="CAUSAL_LM")
    return peft.get_peft_model(model, settings)
