"""PyTorch trainings in float32, on random data of real sizes. Pretrained models come from their hub."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class Workload(NamedTuple):
    model: nn.Module
    loss: Callable[[Any, Any], torch.Tensor]
    data: tuple[torch.Tensor, ...]
    batch: int
    optimizer: Callable[..., torch.optim.Optimizer]


def classifying(model: nn.Module, batch: Any) -> torch.Tensor:
    return functional.cross_entropy(model(*batch[:-1]), batch[-1], reduction="none")


def _sgd(parameters: Any, **options: Any) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, 0.01, momentum=0.9, **options)


def _adamw(parameters: Any, **options: Any) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, 1e-4, **options)


def mlp(steps: int) -> Workload:
    layers = [nn.Linear(784, 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 64), nn.ReLU(), nn.Dropout(0.1)]
    data = torch.rand(64 * steps, 784), torch.randint(0, 10, (64 * steps,))
    return Workload(nn.Sequential(*layers, nn.Linear(64, 10)), classifying, data, 64, _sgd)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()),
            *(nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)),
        )
        projection = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.shortcut = nn.Sequential(*(projection if stride > 1 else []))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.body(x) + self.shortcut(x))


def resnet(steps: int) -> Workload:
    """ResNet-8, on images of 32 × 32."""
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(_Residual(16, 16, 1), _Residual(16, 32, 2), _Residual(32, 64, 2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )
    data = torch.randn(64 * steps, 3, 32, 32), torch.randint(0, 10, (64 * steps,))
    return Workload(model, classifying, data, 64, _sgd)


class _Pooled(nn.Module):
    def __init__(self, body: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.body, self.head = body, nn.Linear(384, 4)

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if x.is_floating_point():
            hidden = self.body(x, mask[:, None, None].bool())
        else:
            hidden = self.body(input_ids=x, attention_mask=mask).last_hidden_state
        return self.head((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def _masks_and_labels(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    return (torch.arange(32) < torch.randint(8, 33, (rows, 1))).long(), torch.randint(0, 4, (rows,))


def last_block(steps: int) -> Workload:
    """MiniLM's last block and a head. Both sides are given the frozen layers' output."""
    import transformers

    block = transformers.AutoModel.from_pretrained(MINILM).encoder.layer[-1]
    data = torch.randn(16 * steps, 32, 384), *_masks_and_labels(16 * steps)
    return Workload(_Pooled(block).train(), classifying, data, 16, _adamw)


def lora(steps: int) -> Workload:
    """MiniLM with LoRA of rank 8 on the queries and values of its six layers."""
    import peft
    import transformers

    encoder = transformers.AutoModel.from_pretrained(MINILM)
    adapted = peft.get_peft_model(encoder, peft.LoraConfig(r=8, target_modules=["query", "value"]))
    data = torch.randint(1000, 20000, (16 * steps, 32)), *_masks_and_labels(16 * steps)
    return Workload(_Pooled(adapted).train(), classifying, data, 16, _adamw)
