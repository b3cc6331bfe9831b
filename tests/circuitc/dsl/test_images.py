"""Convolution and pooling against PyTorch's."""

import numpy as np
import pytest

import circuitc as cc

torch = pytest.importorskip("torch")
functional = torch.nn.functional
IMAGES = np.random.default_rng(0).normal(size=(2, 7, 8, 4))


def assert_agree(ours, theirs):
    """PyTorch has the channels first."""
    images = torch.tensor(IMAGES, requires_grad=True)
    expected = theirs(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    (expected**2).sum().backward()
    found = cc.compile(cc.trace(ours, x=IMAGES.shape[1:]), tier="interpreter")(IMAGES)
    np.testing.assert_allclose(found, expected.detach().numpy(), atol=1e-12, strict=True)
    slope = cc.value_and_grad(cc.trace(lambda x: (ours(x) ** 2).sum(), x=IMAGES.shape))
    np.testing.assert_allclose(
        cc.compile(slope, tier="interpreter")(IMAGES)[1], images.grad.numpy(), atol=1e-11
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": (3, 2)},
        {"stride": 2, "padding": (2, 1), "dilation": (1, 3)},
        {"padding": "same", "dilation": 2, "groups": 2},
        {"padding": 1, "groups": 4},
    ],
)
def test_conv2d(options):
    kernel = np.random.default_rng(1).normal(size=(8, 3, 2, 4 // options.get("groups", 1)))
    bias = np.arange(8.0)
    assert_agree(
        lambda x: cc.nn.conv2d(x, kernel, bias, **options),
        lambda x: functional.conv2d(
            x, torch.tensor(kernel).permute(0, 3, 1, 2), torch.tensor(bias), **options
        ),
    )


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize("arguments", [(2,), ((3, 2), 1), (3, 2, 1), (2, 2, (1, 0))])
def test_pooling(name, arguments):
    assert_agree(
        lambda x: getattr(cc.nn, name)(x, *arguments), lambda x: getattr(functional, name)(x, *arguments)
    )


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: cc.nn.conv2d(x, np.ones((3, 2, 2, 2)), groups=2), "groups divides outputs"),
        (lambda x: cc.nn.conv2d(x, np.ones((1, 2, 2, 4)), dilation=8), r"spans \(9, 9\)"),
        (lambda x: cc.nn.conv2d(x, np.ones((1, 2, 2, 4)), stride=0), "stride is a positive integer"),
        (lambda x: cc.nn.avg_pool2d(x, 2, padding=-1), "the padding is"),
        (lambda x: cc.nn.max_pool2d(x, 2, padding=2), "nothing of the image"),
    ],
)
def test_mistakes(layer, message):
    with pytest.raises(cc.CircuitError, match=message):
        cc.trace(layer, x=(7, 8, 4))
