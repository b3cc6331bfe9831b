"""A certified head on the features of a pretrained text encoder, against retraining without noise.

The encoder is never trained here, so it holds none of the rows, unless they were in its own training data.
It needs PyTorch and transformers, and downloads the encoder. `--quick` uses hashed words instead.
"""

import matplotlib.pyplot as plt
import numpy as np
from removal_data import Split, docstrings, fortunes, options
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from circuitc.removal import CertifiedLogisticRegression

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LAM = 1e-4


def embedded(texts: list[str]) -> np.ndarray:
    """The mean of each text's token vectors, scaled to length 1."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, encoder = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER).eval()
    vectors = np.empty((len(texts), encoder.config.hidden_size))
    for batch in np.array_split(np.argsort([len(text) for text in texts]), len(texts) // 32):
        chunk = [texts[row] for row in batch]
        tokens = tokenizer(chunk, padding=True, truncation=True, max_length=64, return_tensors="pt")
        with torch.inference_mode():
            vectors[batch] = (
                (encoder(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1).numpy()
            )
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def sayings() -> Split:
    texts, topics = fortunes()
    return Split(*train_test_split(embedded(texts), topics, random_state=0))


chosen = options(__doc__, "removal_text_encoder.png")
X, X_test, y, y_test = docstrings(quick=True) if chosen.quick else sayings()
model = CertifiedLogisticRegression(LAM, multi_class="multinomial", random_state=0).fit(X, y)
order = np.random.default_rng(0).permutation(len(y))
counts = np.linspace(0, len(y) // 5, 3 if chosen.quick else 11).astype(int)

certified, retrained = [], []
for start, count in zip([0, *counts], counts):
    for row in order[start:count]:
        model.remove(row)
    kept = order[count:]
    peer = LogisticRegression(C=1 / (LAM * len(kept)), fit_intercept=False, max_iter=1000).fit(
        X[kept], y[kept]
    )
    certified.append(model.score(X_test, y_test))
    retrained.append(peer.score(X_test, y_test))
    print(f"{count} of {len(y)} rows removed: certified {certified[-1]:.1%}, retrained {retrained[-1]:.1%}")

figure, axes = plt.subplots(layout="constrained")
axes.plot(counts, certified, "o-", label="certified removal, one row at a time")
axes.plot(counts, retrained, "o-", label="retraining without noise")
axes.set(xlabel="rows removed", ylabel="test accuracy")
axes.legend()
figure.savefig(chosen.output)
