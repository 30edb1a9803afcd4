"""The two models, each with its optimizer."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_WIDTH, _HEADS, _LAYERS, _VOCABULARY, _PLACES = 128, 2, 2, 30522, 512
_DROPOUT, _EPSILON = 0.1, 1e-12


def _linear(inputs: int, outputs: int) -> nn.ModuleDict:
    """Under the name that the pretrained weights give it."""
    return nn.ModuleDict({"dense": nn.Linear(inputs, outputs)})


class _Residual(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.dense, self.LayerNorm = nn.Linear(inputs, _WIDTH), nn.LayerNorm(_WIDTH, _EPSILON)

    def forward(self, x: Tensor, skipped: Tensor) -> Tensor:
        x = functional.dropout(self.dense(x), _DROPOUT, self.training)
        normalised: Tensor = self.LayerNorm(x + skipped)
        return normalised


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(_WIDTH, _WIDTH) for _ in range(3))
        self.attention = _Residual(_WIDTH)
        self.intermediate, self.output = _linear(_WIDTH, 4 * _WIDTH), _Residual(4 * _WIDTH)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (
            part(x).unflatten(2, (_HEADS, -1)).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        dropout = _DROPOUT * self.training
        heads = functional.scaled_dot_product_attention(query, key, value, mask, dropout)
        x = self.attention(heads.transpose(1, 2).flatten(2), x)
        output: Tensor = self.output(functional.gelu(self.intermediate["dense"](x)), x)
        return output


class Bert(nn.Module):
    """BERT-Tiny with a new head of two classes. Token 0 is padding.

    Importing transformers for its class would cost every rank seconds at each launch.
    """

    _RENAMES = (
        ("bert.", ""),
        ("embeddings.LayerNorm", "norm"),
        ("embeddings.word_", "word_"),
        ("embeddings.position_", "position_"),
        ("embeddings.token_", "token_"),
        ("encoder.layer", "layers"),
        ("attention.self.", ""),
        ("attention.output", "attention"),
    )

    def __init__(self, pretrained: dict[str, Tensor]) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(_VOCABULARY, _WIDTH, padding_idx=0)
        self.position_embeddings = nn.Embedding(_PLACES, _WIDTH)
        self.token_type_embeddings = nn.Embedding(2, _WIDTH)
        self.norm = nn.LayerNorm(_WIDTH, _EPSILON)
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYERS))
        self.pooler = _linear(_WIDTH, _WIDTH)
        weights = {}
        for name, tensor in pretrained.items():
            for theirs, ours in self._RENAMES:
                name = name.replace(theirs, ours)
            weights[name] = tensor
        self.load_state_dict({name: weights[name] for name in self.state_dict()})
        self.head = nn.Sequential(nn.Tanh(), nn.Dropout(_DROPOUT), nn.Linear(_WIDTH, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        length = int(tokens.count_nonzero(1).max())
        tokens = tokens[:, :length]
        x = self.word_embeddings(tokens) + self.position_embeddings.weight[:length]
        x = self.norm(x + self.token_type_embeddings.weight[0])
        x = functional.dropout(x, _DROPOUT, self.training)
        for layer in self.layers:
            x = layer(x, (tokens != 0)[:, None, None])
        scores: Tensor = self.head(self.pooler["dense"](x[:, 0]))
        return scores


class ConvNet(nn.Module):
    """Two convolutions and two dense layers, for grey images of 28 by 28 bytes."""

    def __init__(self) -> None:
        super().__init__()
        blocks = (
            nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
                nn.MaxPool2d(2),
                nn.BatchNorm2d(outputs),
                nn.ReLU(),
            )
            for inputs, outputs in ((1, 16), (16, 32))
        )
        dense = nn.Flatten(), nn.Linear(32 * 7 * 7, 256), nn.ReLU(), nn.Linear(256, 10)
        self.layers = nn.Sequential(*blocks, *dense)

    def forward(self, images: Tensor) -> Tensor:
        # Pooling is several times as fast with the channels last.
        scores: Tensor = self.layers((images / 255).to(memory_format=torch.channels_last))
        return scores


def build(name: str, pretrained: dict[str, Tensor]) -> tuple[nn.Module, torch.optim.Optimizer]:
    if name == "bert":
        bert = Bert(pretrained)
        return bert, torch.optim.AdamW(bert.parameters(), 5e-4, fused=True)
    net = ConvNet()
    return net, torch.optim.SGD(net.parameters(), 0.05, 0.9, weight_decay=5e-4, fused=True)
