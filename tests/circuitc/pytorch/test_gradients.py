"""Values and gradients of torch.nn's layers and functions, alone and in random chains, at hard points too."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import circuitc as cc

INDEX = torch.tensor([1, 0, 1, 3])
SPREAD = INDEX.expand(2, 4, 4, 4)


def images(kind, *arguments, **keywords):
    return lambda: kind(*arguments, **keywords).double()


def reshaped(kind, shape, *arguments, **keywords):
    return lambda: nn.Sequential(nn.Flatten(), nn.Unflatten(1, shape), kind(*arguments, **keywords)).double()


def plain(function):
    return lambda: function


def bag(mode, **keywords):
    ids, offsets = torch.tensor([1, 5, 5, 0, 7, 2]), torch.tensor([0, 3, 3])
    return plain(lambda x: F.embedding_bag(ids, x.reshape(-1, 4), offsets, mode=mode, **keywords))


def hidden_row(x):
    mask = torch.where(x[0, 0] > 0.6, 0, -torch.inf).to(x.dtype) * (1 + x[0, 1].detach().abs())
    return F.scaled_dot_product_attention(x, x, x, mask)


def swamped_row(x):
    mask = torch.tensor([[0, 1, 1, 0], [1] * 4, [0] * 4, [1, 0, 0, 0]]) * torch.finfo(x.dtype).min
    return (x.detach() + mask.to(x.dtype)).softmax(-1) * x


def integers(x):
    whole = (x * 49).long()
    copied = torch.zeros_like(whole).copy_(x * 1.7)
    counts = torch.div(INDEX * 49 - 98, 49, rounding_mode="trunc") + (~INDEX & 6) + (INDEX | -8) + (INDEX ^ 2)
    return x * (torch.div(whole, 49, rounding_mode="trunc") + copied + counts + (INDEX - 2).to(torch.uint8))


ACTIVATIONS = [
    "ReLU",
    "ReLU6",
    "LeakyReLU",
    "PReLU",
    "ELU",
    "CELU",
    "SELU",
    "GELU",
    "SiLU",
    "Mish",
    "Sigmoid",
]
ACTIVATIONS += ["LogSigmoid", "Hardsigmoid", "Hardswish", "Hardtanh", "Hardshrink", "Softshrink", "Softplus"]
ACTIVATIONS += ["Softsign", "Tanh", "Tanhshrink"]
KEEPING_SHAPE = {
    **{name: images(getattr(nn, name)) for name in ACTIVATIONS},
    "Threshold": images(nn.Threshold, 1.0, 2.0),
    "Softmin": images(nn.Softmin, 1),
    "LogSoftmax": images(nn.LogSoftmax, 2),
    "Linear": images(nn.Linear, 4, 4),
    "Conv2d": images(nn.Conv2d, 4, 4, 3, padding=1, padding_mode="reflect"),
    "ConvTranspose2d": images(nn.ConvTranspose2d, 4, 4, 3, padding=1, groups=2),
    "MaxPool2d": images(nn.MaxPool2d, 3, 1, 1),
    "LayerNorm": images(nn.LayerNorm, 4),
    "RMSNorm": images(nn.RMSNorm, 4, 1e-3),
    "GroupNorm": images(nn.GroupNorm, 2, 4),
    "BatchNorm2d": images(nn.BatchNorm2d, 4),
    "InstanceNorm2d": images(nn.InstanceNorm2d, 4, affine=True),
    "LocalResponseNorm": images(nn.LocalResponseNorm, 2),
    "abs": plain(abs),
    "clamp": plain(lambda x: x.clamp(-1, 1) + x.clamp_min(0) + x.clamp_max(0) + x.clamp(x.mT, x.mT + 1)),
    "ties": plain(lambda x: torch.maximum(x, x.mT) + 2 * torch.minimum(x, x.flip(1))),
    "max": plain(lambda x: x.max(1, True).values + x.amin(2, True) + x.min(-1, True).values * x.max()),
    "normalize": plain(lambda x: F.normalize(x, dim=-1) + x.std(0, keepdim=True) + x.norm(1, 2, True)),
    "losses": plain(
        lambda x: sum(
            own(x, x.mT, reduction="none") for own in (F.l1_loss, F.mse_loss, F.smooth_l1_loss, F.huber_loss)
        )
    ),
    "logits": plain(lambda x: F.binary_cross_entropy_with_logits(x, x.mT.sigmoid(), reduction="none")),
    "chances": plain(lambda x: F.binary_cross_entropy(x.sigmoid(), x.mT.sigmoid(), reduction="none")),
    "scatter": plain(lambda x: x.scatter_add(3, SPREAD, x.mT) + x.index_add(1, INDEX, x, alpha=2)),
    "sort": plain(lambda x: x.sort(dim=-1, descending=True, stable=True).values),
    "attention": plain(lambda x: F.scaled_dot_product_attention(x, x.mT, x, is_causal=True)),
}
OTHERS = {
    "ConvTranspose2d, strided": images(nn.ConvTranspose2d, 4, 3, (2, 3), 2, (0, 1), 1, dilation=(1, 2)),
    "ConvTranspose1d": reshaped(nn.ConvTranspose1d, (4, 16), 4, 2, 3, 2),
    "Conv3d": reshaped(nn.Conv3d, (2, 4, 4, 2), 2, 4, 2, (2, 1, 1), 1, groups=2),
    "MaxPool2d, dilated": images(nn.MaxPool2d, 2, 2, 1, 2, ceil_mode=True),
    "MaxPool1d": reshaped(nn.MaxPool1d, (4, 16), 3, 2),
    "MaxPool3d": images(nn.MaxPool3d, 2),
    "AvgPool2d": images(nn.AvgPool2d, 3, 2, 1, True, divisor_override=2),
    "AvgPool2d, short": images(nn.AvgPool2d, 3, 2, 1, True, False),
    "AdaptiveAvgPool1d": reshaped(nn.AdaptiveAvgPool1d, (4, 16), 5),
    "AdaptiveAvgPool2d": images(nn.AdaptiveAvgPool2d, (3, 1)),
    "channels last": plain(lambda x: F.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), 1)),
    "AdaptiveMaxPool2d": images(nn.AdaptiveMaxPool2d, 3),
    **{mode: images(nn.Upsample, (7, 6), mode=mode) for mode in ("nearest", "bilinear", "bicubic", "area")},
    "corners": images(nn.UpsamplingBilinear2d, scale_factor=1.5),
    "PixelShuffle": images(nn.PixelShuffle, 2),
    "Unfold": images(nn.Unfold, 2, padding=1),
    "GLU": images(nn.GLU),
    "LSTM": reshaped(nn.LSTM, (4, 16), 16, 3, 2, batch_first=True, bidirectional=True),
    "GRU": reshaped(nn.GRU, (4, 16), 16, 3),
    "transformer": reshaped(nn.TransformerEncoderLayer, (4, 16), 16, 2, 8, 0.0, batch_first=True),
    **{f"bag {mode}": bag(mode, padding_idx=7) for mode in ("sum", "mean", "max")},
    **{
        f"scatter {how} {keeps}": plain(
            lambda x, how=how, keeps=keeps: x.scatter_reduce(3, SPREAD, x.mT + 9, how, include_self=keeps)
        )
        for how, keeps in [("mean", True), ("mean", False), ("sum", False), ("amax", False), ("amin", True)]
    },
    "scatter once": plain(
        lambda x: x.scatter(3, SPREAD[..., 2:], x.mT[..., :2]) + x.scatter(1, SPREAD[:1, :1], 2.0)
    ),
    "topk": plain(lambda x: x.gather(-1, (x + INDEX.argsort(stable=True) / 64).topk(2).indices)),
    "topk, many": plain(lambda x: (x.flatten(1) + torch.arange(64) / 256).topk(9, largest=False).values),
    "distances": plain(
        lambda x: torch.cdist(x, x.mT).sum() + F.cosine_similarity(x, x.mT) + F.pairwise_distance(x, x.mT)
    ),
    "margins": plain(
        lambda x: F.triplet_margin_loss(*x[0, :3]) + F.margin_ranking_loss(x, x.mT, x.detach().sign())
    ),
    "divergence": plain(lambda x: F.kl_div(x.log_softmax(1), x.mT.softmax(1), reduction="batchmean")),
    "distribution": plain(lambda x: torch.distributions.Normal(x, x.mT.exp()).log_prob(x.flip(0))),
    "with means": plain(
        lambda x: torch.mul(*torch.var_mean(x, 1)) + torch.mul(*torch.std_mean(x + INDEX, 3))
    ),
    "axes of a scalar": plain(
        lambda x: x.sum().cumsum(0).topk(1).values.logsumexp(0) + x.sum().log_softmax(0)
    ),
    "a hidden row": plain(hidden_row),
    "a swamped row": plain(swamped_row),
    "integers": plain(integers),
}


class Weighted(nn.Module):
    def __init__(self, parts):
        super().__init__()
        self.parts, self.held = parts, nn.ModuleList(own for own in parts if isinstance(own, nn.Module))

    def forward(self, x):
        for part in self.parts:
            x = part(x)
        x = x[0] if isinstance(x, tuple) else x
        return (x.flatten() * torch.arange(x.numel()).double().cos()).sum()


def assert_agree(parts, seed, hard):
    generator, model = np.random.default_rng(seed), Weighted(parts)
    points = [generator.normal(size=(2, 4, 4, 4))]
    points += [generator.choice([-3, -1, -0.5, 0, 0, 0.5, 1, 3, 6], (2, 4, 4, 4))] if hard else []
    run = cc.compile(
        cc.value_and_grad(cc.from_torch(model, torch.ones(2, 4, 4, 4).double())), tier="interpreter"
    )
    for point in points:
        x = torch.tensor(point, requires_grad=True)
        value = model(x)
        for found, expected in zip(run(point), [value.detach(), *torch.autograd.grad(value, x)], strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", KEEPING_SHAPE | OTHERS)
def test_one_layer(name):
    torch.manual_seed(0)
    assert_agree([(KEEPING_SHAPE | OTHERS)[name]()], 0, hard=True)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_chain(seed):
    torch.manual_seed(seed)
    generator, smooth = (
        np.random.default_rng(seed),
        [own for own in KEEPING_SHAPE if own not in ("ties", "max", "sort")],
    )
    names = [*generator.choice(smooth, 3), generator.choice(list(OTHERS)[:23])]
    assert_agree([(KEEPING_SHAPE | OTHERS)[name]() for name in names], seed, hard=False)
