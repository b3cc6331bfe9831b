"""Which texts taught a pretrained model something? Fine-tune, ask, then delete them and retrain to check.

    pip install ".[pytorch]" transformers
    python examples/finetune_texts.py sentence-transformers/all-MiniLM-L6-v2 texts.txt "A query"

The model is a hub id or a folder. A language model such as distilbert/distilgpt2 learns to predict the next
token, and an encoder to fill in masked ones. Only the last block is trained. The file is UTF-8, with one text
on each line, or with a line "%" between texts, as in /usr/share/games/fortunes.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.nn.functional import cross_entropy

import circuitc as cc
from circuitc import pytorch

MASKED = 4  # tokens of each text


def read_texts(path):
    content = Path(path).read_text(encoding="utf-8-sig")
    texts = re.split(r"^%$", content, flags=re.MULTILINE) if "\n%\n" in content else content.splitlines()
    return [" ".join(text.split()) for text in texts if text.strip()]


def next_token_loss(model, batch):
    logits = model(input_ids=batch["ids"], attention_mask=batch["mask"], use_cache=False).logits
    losses = cross_entropy(logits.transpose(1, 2), batch["targets"], reduction="none")
    return losses.sum(1) / (batch["targets"] >= 0).sum(1).clamp(min=1)


def masked_token_loss(model, batch):
    hidden = model(input_ids=batch["ids"], attention_mask=batch["mask"]).last_hidden_state
    at_masks = hidden[torch.arange(len(hidden))[:, None], batch["places"]]
    logits = at_masks @ model.get_input_embeddings().weight.T
    return cross_entropy(logits.transpose(1, 2), batch["targets"], reduction="none").mean(1)


class FineTune:
    def __init__(self, name, tokens):
        self.tokens = tokens
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.is_causal = self.tokenizer.mask_token is None
        loader = transformers.AutoModelForCausalLM if self.is_causal else transformers.AutoModel
        self.model = loader.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
        self.loss = next_token_loss if self.is_causal else masked_token_loss
        blocks = max((own for own in self.model.modules() if isinstance(own, torch.nn.ModuleList)), key=len)
        self.block = blocks[-1].requires_grad_(True)

    def encode(self, texts):
        encoded = self.tokenizer(texts, max_length=self.tokens, padding="max_length", truncation=True)
        ids, mask = torch.tensor(encoded["input_ids"]), torch.tensor(encoded["attention_mask"])
        if self.is_causal:
            targets = torch.nn.functional.pad(ids.masked_fill(mask == 0, -100), (-1, 1), value=-100)
            return {"ids": ids, "mask": mask, "targets": targets}
        places = torch.arange(1, MASKED + 1) * (mask.sum(1, keepdim=True) - 1) // (MASKED + 1)
        masked = ids.scatter(1, places, self.tokenizer.mask_token_id)
        return {"ids": masked, "mask": mask, "places": places, "targets": ids.gather(1, places)}

    def learner(self, texts, rate=2e-4, epochs=1):
        optimizer = torch.optim.AdamW(self.block.parameters(), rate)
        batches = cc.Batches(16, epochs, seed=0)
        return pytorch.learner(self.model, self.loss, self.encode(texts), optimizer, batches, eps_root=1e-5)

    def loss_on(self, texts):
        batch = self.encode(texts)
        return pytorch.measurement(self.model, lambda model: self.loss(model, batch))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("file")
    parser.add_argument("query")
    parser.add_argument("--texts", type=int, default=500, help="use at most this many (default 500)")
    parser.add_argument("--tokens", type=int, default=32, help="cut each text to this length (default 32)")
    parser.add_argument("--top", type=int, default=5, help="how many texts to show and delete (default 5)")
    options = parser.parse_args()

    texts = read_texts(options.file)[: options.texts]
    tuning = FineTune(options.model, options.tokens)
    learner, query = tuning.learner(texts), tuning.loss_on([options.query])
    # The retraining below checks the answer.
    effects = learner.influence(query, check=False)[:, 0]
    top = np.argsort(-effects)[: options.top].tolist()

    print(f"Of {len(texts)} texts, deleting these would raise the query's loss most:")
    for row in top:
        print(f"  {effects[row]:+.4f}  {texts[row][:90]}")
    (before,), (after,) = learner.retrain(query), learner.retrain(query, top)
    print(
        f"Loss {before:.4f}. Without them: predicted {before + effects[top].sum():.4f}, retrained {after:.4f}"
    )


if __name__ == "__main__":
    main()
