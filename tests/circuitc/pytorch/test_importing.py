"""`cc.from_torch`: each rule against PyTorch, and what is refused."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import circuitc as cc
from circuitc.ir.errors import TraceError, UnsupportedError


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, i):
        return self.function(x, i)


def elementwise(x, i):
    activations = [
        F.silu,
        F.elu,
        F.softplus,
        F.leaky_relu,
        F.hardswish,
        F.relu6,
        F.mish,
        F.logsigmoid,
        F.selu,
    ]
    functions = [torch.erf, torch.sign, torch.floor, torch.round, torch.atan, torch.expm1, torch.sinh, abs]
    return [
        *(function(3 * x) for function in activations + functions),
        F.gelu(x, approximate="tanh"),
        torch.add(x, x[0], alpha=2) / (i + 1) - 2**x % 0.3,
        torch.where((x > 0) & (i < 2), x.clamp(0.1, 0.5), torch.atan2(x, x[1])),
        (3 * x).long() + i // 2,
        x.masked_fill(i == 1, 7.0),
    ]


def movement(x, i):
    changed = x.clone()
    changed[:, 1] = x[0, 0] * 2
    changed[x > 0.5] = 0
    return [
        changed,
        x.permute(2, 0, 1).reshape(4, -1)[1::2, :-1].t(),
        torch.stack(x.chunk(2, -1)).flip(0).repeat(1, 2, 1, 1),
        x[:, i[:2] % 3, i[2:]],
        x.gather(2, i.expand(1, 3, 4)),
        x.index_select(2, i),
        F.pad(x, (1, -1, 0, 2), value=0.5),
        x.tril() + torch.full_like(x, 2),
        F.one_hot(i, 4)[:3] + x,
    ]


def reductions(x, i):
    return [
        x.sum() + x.mean((0, 2), keepdim=True) + x.var(1, keepdim=True) + x.std(),
        *x.max(2),
        x.amin(0) + x.prod(0) + x.cumsum(2) + x.logsumexp(0),
        x.norm(dim=1),
        F.normalize(x, dim=-1) @ x.transpose(1, 2),
        x.softmax(1) + x.log_softmax(0),
        torch.einsum("abc,adc->bd", x, x),
        (x > 1).any(1),
    ]


def layers(x, i):
    image, causal = x[None], torch.full((3, 3), -torch.inf, dtype=x.dtype).triu(1)
    return [
        F.conv1d(x, x[:, :, :2], x[0, 0, :2], stride=2, padding=1),
        F.max_pool2d(image, 2, 2, ceil_mode=True),
        F.max_pool2d(x, 3, 2, padding=1),
        F.avg_pool2d(image, 3, 1, 1, count_include_pad=False),
        F.adaptive_avg_pool2d(image, (2, 3)),
        F.group_norm(x.reshape(2, 4, 3), 2, x[0, 0], x[1, 1]),
        F.instance_norm(x),
        F.batch_norm(x, None, None, training=True),
        F.layer_norm(x, (3, 4), x[0]),
        F.scaled_dot_product_attention(x, x, x, is_causal=True),
        F.scaled_dot_product_attention(image, image[:, :1], image[:, 1:], x[0, :, :3], enable_gqa=True),
        (x @ x.mT + causal).softmax(-1),
        F.cross_entropy(x[0].T, i % 3, x[1, :, 0].exp(), ignore_index=0, label_smoothing=0.1),
        F.cross_entropy(x, x.softmax(1), reduction="sum"),
        F.binary_cross_entropy_with_logits(x, x.sigmoid(), reduction="none"),
        F.nll_loss(x[0].T, i % 3, reduction="none") + F.smooth_l1_loss(x, -x),
    ]


@pytest.mark.parametrize("function", [elementwise, movement, reductions, layers])
def test_operators_agree_with_pytorch(function):
    x, i = torch.tensor(np.random.default_rng(0).normal(size=(2, 3, 4))), torch.tensor([3, 1, 0, 2])
    circuit = cc.from_torch(Calling(function), torch.zeros_like(x), torch.zeros_like(i))
    assert circuit.input_names == ("x", "i")
    found = cc.compile(circuit, tier="interpreter")(x.numpy(), i.numpy())
    for position, (got, expected) in enumerate(zip(found, function(x, i), strict=True)):
        np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-12, err_msg=f"output {position}")


def test_the_result_is_an_ordinary_circuit():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Linear(4, 2)), torch.rand(2, 3)
    circuit, expected = cc.from_torch(model, x), model(x).detach().numpy()
    with torch.no_grad():
        model[0].weight.zero_()  # the circuit has its own copy
    assert circuit.stats().by_kind["gelu"] == 8
    polynomial = cc.polynomialize(circuit, ranges={"input": (0, 1)}, tolerance=1e-6).circuit
    for own in (cc.parse(str(circuit)), cc.optimize(circuit), polynomial):
        np.testing.assert_allclose(cc.compile(own)(x.numpy()), expected, atol=2e-6)


def test_detach_and_no_grad_stop_the_gradient():
    def stopped(x, i):
        with torch.no_grad():
            doubled = 2 * x
        return (x * x.detach() + x * doubled).sum()

    circuit = cc.from_torch(Calling(stopped), torch.ones(2), torch.zeros(1, dtype=torch.long))
    assert cc.compile(cc.value_and_grad(circuit))([1.0, 2.0], [0])[1].tolist() == [3, 6]


def test_every_unsupported_operator_is_listed_with_its_module():
    class Odd(nn.Module):
        def forward(self, x):
            return torch.digamma(x) + torch.rand_like(x)

    model = nn.Sequential(nn.ConvTranspose2d(1, 1, 2), Odd(), nn.Sequential(Odd()))
    with pytest.raises(UnsupportedError) as caught:
        cc.from_torch(model, torch.ones(1, 1, 2, 2))
    for text in ("digamma.default in 1 (Odd), 2.0 (Odd)", "rand"):
        assert text in str(caught.value)


@pytest.mark.parametrize(
    "function",
    [lambda x, i: x if x.sum() > 0 else -x, lambda x, i: x[x > 0].sum(), lambda x, i: x * x[0].item()],
)
def test_control_flow_on_the_data_says_what_to_change(function):
    with pytest.raises(TraceError, match=r"depends? on the data.*mask"):
        cc.from_torch(Calling(function), torch.ones(2), torch.ones(2))


def test_dropout_outside_a_learner_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="dropout"):
        circuit = cc.from_torch(nn.Sequential(nn.Dropout(), nn.Dropout2d()), torch.ones(1, 2, 1, 1))
    assert cc.compile(circuit)(np.ones((1, 2, 1, 1))).ravel().tolist() == [1, 1]
