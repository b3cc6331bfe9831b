"""Small random models of each family in float64, with a loss and some data, and PyTorch's own training."""

import copy
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

ROWS, TOKENS, VOCABULARY = 10, 5, 11


class Case(NamedTuple):
    model: nn.Module
    loss: Any
    data: Any


def classifying(model, batch):
    outputs = model(batch[0])
    return functional.cross_entropy(getattr(outputs, "logits", outputs), batch[1], reduction="none")


def next_token(model, batch):
    logits = model(input_ids=batch["ids"], attention_mask=batch["mask"], use_cache=False).logits
    targets = batch["ids"].masked_fill(batch["mask"] == 0, -100)[:, 1:]
    losses = functional.cross_entropy(logits[:, :-1].transpose(1, 2), targets, reduction="none")
    return losses.sum(1) / batch["mask"][:, 1:].sum(1)


def of_text(model, batch):
    logits = model(input_ids=batch["ids"], attention_mask=batch["mask"]).logits
    return functional.cross_entropy(logits, batch["labels"], reduction="none")


def labelled(*shape):
    return torch.randn(ROWS, *shape, dtype=torch.float64), torch.randint(0, 2, (ROWS,))


def texts():
    mask = (torch.arange(TOKENS) < torch.randint(2, TOKENS + 1, (ROWS, 1))).long()
    ids = torch.randint(0, VOCABULARY, (ROWS, TOKENS))
    return {"ids": ids, "mask": mask, "labels": torch.randint(0, 2, (ROWS,))}


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)), classifying, labelled(4)


def convnet():
    layers = [nn.Conv2d(2, 4, 3, padding=2, dilation=2), nn.Tanh(), nn.AvgPool2d(2)]
    layers += [nn.Conv2d(4, 4, 2, groups=2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(4, 2)]
    return nn.Sequential(*layers), classifying, labelled(2, 6, 6)


def resnet():
    import transformers

    sizes = {"embedding_size": 3, "hidden_sizes": [4], "depths": [1], "downsample_in_first_stage": True}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    return transformers.ResNetForImageClassification(config), classifying, labelled(3, 12, 12)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCABULARY, 4, padding_idx=0), nn.Linear(4, 2)
        layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)

    def forward(self, ids, mask):
        return self.head(self.encoder(self.embedding(ids), src_key_padding_mask=mask == 0)[:, 0])


def encoder():
    def loss(model, batch):
        return functional.cross_entropy(model(batch["ids"], batch["mask"]), batch["labels"], reduction="none")

    return Encoder(), loss, texts()


_SIZES = {"vocab_size": VOCABULARY, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
_SIZES |= {"max_position_embeddings": TOKENS, "initializer_range": 0.3, "bos_token_id": 0, "eos_token_id": 0}


def gpt2():
    import transformers

    config = transformers.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **_SIZES)
    return transformers.GPT2LMHeadModel(config), next_token, texts()


def bert():
    import transformers

    config = transformers.BertConfig(
        intermediate_size=8, hidden_dropout_prob=0, attention_probs_dropout_prob=0, **_SIZES
    )
    return transformers.BertForSequenceClassification(config), of_text, texts()


def llama():
    import transformers

    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(intermediate_size=8, num_key_value_heads=1, **_SIZES)
    )
    # Llama's own norm rounds to float32 even in a float64 model, and a circuit has one precision.
    for name, module in list(model.named_modules()):
        if type(module).__name__ == "LlamaRMSNorm":
            model.set_submodule(name, nn.RMSNorm(8, module.variance_epsilon))
    return model, next_token, texts()


def with_lora(family, targets, **options):
    def make():
        import peft

        model, loss, data = family()
        return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=targets, **options)), loss, data

    return make


FAMILIES = {
    **{make.__name__: make for make in (mlp, convnet, resnet, encoder, gpt2, bert, llama)},
    "gpt2 with LoRA": with_lora(gpt2, ["c_attn"], fan_in_fan_out=True),
    "bert with LoRA": with_lora(bert, ["query", "value"], modules_to_save=["classifier"]),
    "llama with LoRA": with_lora(llama, ["q_proj", "v_proj"]),
}


def make_case(name):
    torch.manual_seed(0)
    model, loss, data = (FAMILIES | OTHER_FAMILIES)[name]()
    return Case(model.double().train(), loss, data)


def rows_of(data, rows):
    return {k: v[rows] for k, v in data.items()} if isinstance(data, dict) else [v[rows] for v in data]


def steps_of(batches):
    rows, shares = batches.schedule(ROWS)
    return [torch.tensor(own[share > 0]) for own, share in zip(rows, shares)]


def trained_by_pytorch(case, make_optimizer, batches, clip=None):
    """`make_optimizer(model)` gives an optimiser and a scheduler."""
    model = copy.deepcopy(case.model)
    optimizer, scheduler = make_optimizer(model)
    for rows in steps_of(batches):
        optimizer.zero_grad()
        case.loss(model, rows_of(case.data, rows)).mean().backward()
        if clip:
            nn.utils.clip_grad_norm_(
                [own for group in optimizer.param_groups for own in group["params"]], clip
            )
        optimizer.step()
        if scheduler:
            scheduler.step()
    return model


class _Applied(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, function):
        return function(self.model)


def weigh_batch_norms(model, running, weights):
    """Make each batch norm weigh its rows by `weights()`, and keep its statistics in autograd's graph."""

    def forward(norm, x):
        mean, variance = running.get(norm, (norm.running_mean, norm.running_var))
        if norm.training:
            own = weights()[:, None, None, None].expand_as(x)
            count = own.sum((0, 2, 3))
            centre = (own * x).sum((0, 2, 3)) / count
            spread = (own * (x - centre[:, None, None]) ** 2).sum((0, 2, 3)) / count
            running[norm] = 0.9 * mean + 0.1 * centre, 0.9 * variance + 0.1 * spread * count / (count - 1)
            mean, variance = centre, spread
        scale = norm.weight / (variance + norm.eps).sqrt()
        return (x - mean[:, None, None]) * scale[:, None, None] + norm.bias[:, None, None]

    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.forward = forward.__get__(module)


def slopes_by_autograd(case, query, rate, batches, before_step=lambda step: None):
    """The gradient of the query by the downweights, through every step of plain SGD."""
    applied = _Applied(copy.deepcopy(case.model))
    params = {name: value for name, value in applied.named_parameters() if value.requires_grad}
    downweights, current = torch.zeros(ROWS, dtype=torch.float64, requires_grad=True), []
    weigh_batch_norms(applied, {}, lambda: 1 - downweights[current[-1]])
    with sdpa_kernel(SDPBackend.MATH):  # the others have no second derivative
        for rows in steps_of(batches):
            before_step(len(current))
            current.append(rows)
            losses = torch.func.functional_call(
                applied, params, lambda m: case.loss(m, rows_of(case.data, current[-1]))
            )
            total = (losses * (1 - downweights[rows])).mean()
            gradients = torch.autograd.grad(
                total, list(params.values()), create_graph=True, materialize_grads=True
            )
            params = {name: value - rate * own for (name, value), own in zip(params.items(), gradients)}
        return torch.autograd.grad(torch.func.functional_call(applied.eval(), params, query), downweights)[0]


def trained_by_loop(model, loss, loader, optimizer, epochs=1, accumulate=1, clip=None, scheduler=None):
    """The plain loop that `pytorch.learner` stands for. It trains the model itself."""

    def step(total):
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter.grad /= total
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        optimizer.zero_grad()
        if scheduler:
            scheduler.step()

    for _ in range(epochs):
        counts = []
        for batch in loader:
            terms = loss(model, batch)
            terms = terms[0][terms[1]] if isinstance(terms, tuple) else terms
            if accumulate == 1:
                terms = terms.mean()
            terms.sum().backward()
            counts.append(terms.numel())
            if len(counts) == accumulate:
                step(sum(counts))
                counts = []
        if counts:
            step(sum(counts))
    return model


def dpo():
    """From its start, where the policy is the reference and every margin is exactly 0."""
    policy, _, data = gpt2()
    model = nn.ModuleDict({"policy": policy, "reference": copy.deepcopy(policy).requires_grad_(False)})

    def loss(model, batch):
        rejected = {**batch, "ids": batch["ids"].flip(1)}
        margins = [next_token(own, rejected) - next_token(own, batch) for own in model.values()]
        return -functional.logsigmoid(0.5 * (margins[0] - margins[1]))

    return model, loss, data


def info_nce():
    def loss(model, batch):
        first, second = (functional.normalize(model(own), dim=-1) for own in batch)
        return functional.cross_entropy(first @ second.T / 0.5, torch.arange(len(first)), reduction="none")

    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)), loss, (labelled(4)[0], labelled(4)[0])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.time, self.first, self.norm = (
            nn.Embedding(5, 2),
            nn.Conv2d(1, 2, 3, padding=1),
            nn.GroupNorm(1, 2),
        )
        self.up, self.last = nn.ConvTranspose2d(2, 2, 2, 2), nn.Conv2d(6, 1, 1)

    def forward(self, x, times):
        skip = functional.silu(self.norm(self.first(x)) + self.time(times)[:, :, None, None])
        low = functional.max_pool2d(skip, 2)
        return self.last(
            torch.cat([skip, self.up(low), functional.interpolate(low, scale_factor=2, mode="bilinear")], 1)
        )


def diffusion():
    def loss(model, batch):
        times, noise = torch.randint(0, 5, (len(batch[0]),)), torch.randn_like(batch[0])
        kept = torch.linspace(0.9, 0.1, 5, dtype=noise.dtype)[times, None, None, None]
        return (
            (model(kept.sqrt() * batch[0] + (1 - kept).sqrt() * noise, times) - noise)
            .square()
            .mean((1, 2, 3))
        )

    return UNet(), loss, labelled(1, 4, 4)


def vae():
    decoder = [
        nn.Unflatten(1, (1, 2, 2)),
        nn.Upsample(scale_factor=2),
        nn.Conv2d(1, 1, 3, padding=1),
        nn.Sigmoid(),
    ]

    def loss(model, batch):
        image = batch[0].sigmoid()
        mean, log_variance = model[0](image.flatten(1)).chunk(2, 1)
        decoded = model[1](torch.distributions.Normal(mean, (log_variance / 2).exp()).rsample())
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return functional.binary_cross_entropy(decoded, image, reduction="none").sum((1, 2, 3)) + divergence

    return nn.ModuleList([nn.Linear(16, 8), nn.Sequential(*decoder)]), loss, labelled(1, 4, 4)


def swin():
    import transformers

    sizes = {
        "image_size": 8,
        "patch_size": 2,
        "num_channels": 1,
        "embed_dim": 4,
        "depths": [2],
        "num_heads": [2],
    }
    config = transformers.SwinConfig(
        window_size=2, mlp_ratio=1, drop_path_rate=0.3, initializer_range=0.3, **sizes
    )
    return transformers.SwinForImageClassification(config), classifying, labelled(1, 8, 8)


def graph_network():
    """Each row is a graph of five nodes, with its own edges and a bag of words."""

    def loss(model, batch):
        nodes, edges, words, labels = batch
        source, target = (own[..., None].expand(-1, -1, 3) for own in edges.unbind(1))
        hidden = (
            torch.zeros_like(nodes).scatter_add(1, target, model[0](nodes).gather(1, source)).tanh() + nodes
        )
        pooled = hidden.topk(2, dim=1).values.mean(1) + model[1](words)
        return functional.cross_entropy(model[2](pooled), labels, reduction="none")

    nodes, labels = labelled(5, 3)
    data = nodes, torch.randint(0, 5, (ROWS, 2, 7)), torch.randint(0, 6, (ROWS, 3)), labels
    return (
        nn.ModuleList([nn.Linear(3, 3), nn.EmbeddingBag(6, 3).requires_grad_(False), nn.Linear(3, 2)]),
        loss,
        data,
    )


def recurrent():
    def loss(model, batch):
        return functional.cross_entropy(model(batch[0])[0][:, -1], batch[1], reduction="none")

    return nn.GRU(2, 2, 2, batch_first=True, dropout=0.5), loss, labelled(3, 2)


# These are trained on a loader's batches, with PyTorch's random numbers.
OTHER_FAMILIES = {
    make.__name__: make for make in (dpo, info_nce, diffusion, vae, swin, graph_network, recurrent)
}
