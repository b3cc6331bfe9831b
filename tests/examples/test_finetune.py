"""The fine-tuning example, on tiny random models in a folder."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

WORDS = ["[PAD]", "[MASK]", "red", "green", "blue", "cat", "dog", "owl", "runs", "sleeps"]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES["initializer_range"] = 0.5  # so that three steps change the loss in its fourth digit
MODELS = {
    "encoder": lambda: transformers.BertModel(transformers.BertConfig(intermediate_size=8, **SIZES)),
    "decoder": lambda: transformers.GPT2LMHeadModel(
        transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **SIZES)
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_the_text_that_taught_the_query_is_found(kind, tmp_path, monkeypatch, capsys):
    torch.manual_seed(0)
    MODELS[kind]().save_pretrained(tmp_path)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "[PAD]"} | ({"mask_token": "[MASK]"} if kind == "encoder" else {})
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(tmp_path)
    taught = "blue owl blue owl blue owl"
    texts = ["red cat runs red dog", "green dog sleeps cat runs"] * 16 + [taught]
    (tmp_path / "texts").write_text("\n%\n".join(texts))

    arguments = [str(tmp_path), str(tmp_path / "texts"), taught, "--tokens", "6", "--top", "1"]
    monkeypatch.setattr(sys, "argv", ["finetune_texts.py", *arguments])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/finetune_texts.py"), run_name="__main__")
    _, found, summary = capsys.readouterr().out.splitlines()
    assert found.endswith(taught)
    before, predicted, retrained = map(float, re.findall(r"\d+\.\d+", summary))
    assert retrained > before and abs(predicted - retrained) < retrained - before
