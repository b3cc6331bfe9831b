import numpy as np
import pytest

import circuitc as cc
from circuitc.ir.passes.certify import CertificationError, prove_convex

MIX = np.array([[1.0, -2, 0], [0.5, 1, 3], [-1, 0, 1]])
CONVEX = {
    "cross-entropy": lambda s, t: -(t * cc.nn.log_softmax(s)).sum(),
    "spelled out": lambda s, t: t.sum() * cc.log(cc.exp(s).sum()) - t @ s,
    "mixed and smoothed": lambda s, t: -(0.9 * t + 0.1) @ cc.nn.log_softmax(MIX @ s / 2),
    "with a reference class": lambda s, t: cc.log(1 + cc.exp(s[1:]).sum()) - t[0] * s[2],
    "squares": lambda s, t: ((s - t) ** 2).sum() + s @ s,
    "nested": lambda s, t: cc.exp(cc.nn.softplus(s * (t - 1))).mean() + cc.nn.softplus(s[0]) ** 2,
}
REFUSED = {
    "wrong sign": lambda s, t: (t * cc.nn.log_softmax(s)).sum(),
    "weights of either sign": lambda s, t: -((t - 1) * cc.nn.log_softmax(s)).sum(),
    "Brier": lambda s, t: ((cc.nn.softmax(s) - t) ** 2).sum(),
    "product": lambda s, t: s[0] * s[1],
    "outer product": lambda s, t: (MIX * cc.einsum("i,j->ij", s, s)).sum(),
    "square of a convex function that can be negative": lambda s, t: (cc.exp(s[0]) - 2) ** 2,
    "logarithm of a difference": lambda s, t: cc.log(cc.exp(s[0]) - cc.exp(s[1])),
    "logarithm of what may be 0": lambda s, t: cc.log(t @ cc.exp(s)),
    "softmax of a square": lambda s, t: -cc.nn.log_softmax(s * s)[0],
    "hinge": lambda s, t: cc.nn.relu(1 - t @ s),
}


@pytest.mark.parametrize("name", CONVEX)
def test_what_is_proved_has_no_negative_curvature(name):
    proof = prove_convex(cc.trace(CONVEX[name], s=3, t=3))
    gradient, random = cc.compile(proof.gradient), np.random.default_rng(0)
    first, second, targets = *random.normal(size=(2, 200, 3)), random.exponential(size=(200, 3))
    gained = gradient(first, targets)[1] - gradient(second, targets)[1]
    assert np.abs(gained).max() > 0.1 and (gained * (first - second)).sum(axis=1).min() >= -1e-12


def test_a_target_may_be_an_index():
    assert prove_convex(cc.trace(cc.nn.cross_entropy, logits=4, targets=cc.Index())).gradient.outputs[
        1
    ].shape == (4,)


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    with pytest.raises(CertificationError, match=r"cannot prove.*(test_composition.py:\d+|concave)"):
        prove_convex(cc.trace(REFUSED[name], s=3, t=3))
