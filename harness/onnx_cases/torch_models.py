"""Models as people write them in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..sizes import Sizes


@dataclass
class Export:
    module: nn.Module
    steps: list[dict[str, Tensor]]  # The feeds of each run. The first is traced.
    outputs: list[str]
    free: dict[str, int] = field(default_factory=dict)  # The axis of each input whose size is left open.
    feedback: dict[str, str] = field(default_factory=dict)  # Output to the input that takes it on the next run.
    starts: dict[str, Tensor] = field(default_factory=dict)  # What those inputs first hold.
    time_axes: dict[str, int | None] | None = None  # Of each output of a streamed model.
    late: int = 0  # The most frames of those that wait for the end of the sequence.
    dynamo: bool = False
    quantise: str | None = None


MODELS: dict[str, tuple[str, Callable[[Sizes], Export]]] = {}


def model(group: str) -> Callable:
    def register(build: Callable[[Sizes], Export]) -> Callable[[Sizes], Export]:
        MODELS[build.__name__] = group, build
        return build

    return register


class Wired(nn.Module):
    """A module from its parts and a function of itself and the inputs."""

    def __init__(self, function: Callable, **parts: nn.Module) -> None:
        super().__init__()
        self.function = function
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *inputs: Tensor) -> Tensor | tuple:
        return self.function(self, *inputs)


def one(module: nn.Module, x: Tensor, **options: Any) -> Export:
    return Export(module, [{"x": x}], ["y"], **options)


def normed(conv: nn.Conv1d | nn.Conv2d, activation: nn.Module) -> nn.Module:
    nn.init.kaiming_normal_(conv.weight)
    norm = (nn.BatchNorm1d if isinstance(conv, nn.Conv1d) else nn.BatchNorm2d)(conv.out_channels)
    assert norm.running_mean is not None and norm.running_var is not None
    norm.running_mean.normal_(0, 0.1)
    norm.running_var.uniform_(0.8, 1.6)
    return nn.Sequential(conv, norm, activation)


def residual(*layers: nn.Module) -> nn.Module:
    return Wired(lambda m, x: x + m.inner(x), inner=nn.Sequential(*layers))


def tagger(draw: Sizes) -> tuple[nn.Module, int]:
    width, units = draw.size(64), draw.size(96)
    lstm = nn.LSTM(width, units, 2, batch_first=True, bidirectional=True)
    parts = {"embed": nn.Embedding(500, width), "lstm": lstm, "head": nn.Linear(2 * units, 12)}
    return Wired(lambda m, x: m.head(m.lstm(m.embed(x))[0]), **parts), 500


def attend(x: Tensor, qkv: nn.Module, heads: int, past: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, ...]:
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in qkv(x).chunk(3, -1))
    if past is not None:
        k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2), k, v


def block(width: int, heads: int) -> nn.Module:
    def run(m: Any, x: Tensor, *past: Tensor) -> Any:
        mixed, k, v = attend(m.first(x), m.qkv, heads, past or None)
        x = x + m.out(mixed)
        return (x + m.mlp(x), k, v) if past else x + m.mlp(x)

    mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
    return Wired(run, first=nn.LayerNorm(width), qkv=nn.Linear(width, 3 * width), out=nn.Linear(width, width), mlp=mlp)


def encoder(draw: Sizes) -> nn.Module:
    width = draw.size(128, 16)
    return nn.Sequential(nn.Embedding(1000, width), *(block(width, 4) for _ in range(3)), nn.Linear(width, 8))


def convnet(draw: Sizes) -> tuple[nn.Module, Tensor]:
    layers, last = [normed(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU())], 16
    for width in (draw.size(32, 8), draw.size(64, 8), draw.size(128, 8)):
        layers += [normed(nn.Conv2d(last, width, 3, 2, 1), nn.ReLU())]
        layers += [
            residual(normed(nn.Conv2d(width, width, 3, 1, 1, groups=width), nn.ReLU()), nn.Conv2d(width, width, 1))
        ]
        last = width
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(last, 10))
    return net, torch.randn(1, 3, draw.size(128), draw.size(128))


def wavenet(channels: int) -> nn.Module:
    """Two stacks of ten causal dilated layers, the second half as wide, as in guitar amplifier models."""

    def stack(inputs: int, width: int, outputs: int) -> nn.Module:
        def run(m: Any, x: Tensor, audio: Tensor, skips: Tensor | None) -> Any:
            x = m.enter(x)
            for conv, mix, out in zip(m.convs, m.mixes, m.outs, strict=True):
                z = torch.tanh(conv(F.pad(x, (2 * conv.dilation[0], 0))) + mix(audio))
                x, skips = x + out(z), z if skips is None else skips + z
            return x, m.head(skips)

        return Wired(
            run,
            enter=nn.Conv1d(inputs, width, 1, bias=False),
            convs=nn.ModuleList(nn.Conv1d(width, width, 3, dilation=2**n) for n in range(10)),
            mixes=nn.ModuleList(nn.Conv1d(1, width, 1, bias=False) for _ in range(10)),
            outs=nn.ModuleList(nn.Conv1d(width, width, 1) for _ in range(10)),
            head=nn.Conv1d(width, outputs, 1),
        )

    def both(m: Any, audio: Tensor) -> Any:
        x, skips = m.wide(audio, audio, None)
        return m.narrow(x, audio, skips)[1]

    return Wired(both, wide=stack(1, channels, channels // 2), narrow=stack(channels, channels // 2, 1))


@model("floor")
def floor(draw: Sizes) -> Export:
    return one(Wired(lambda _, x: x + 1.0), torch.randn(1))


@model("exported")
def bilstm_tagger(draw: Sizes) -> Export:
    net, words = tagger(draw)
    return one(net, torch.randint(words, (1, draw.size(40))))


@model("exported")
def policy_step(draw: Sizes) -> Export:
    seen, units = draw.size(47), draw.size(64)
    head = nn.Sequential(nn.Linear(units, 32), nn.ELU(), nn.Linear(32, 12))

    def run(m: Any, x: Tensor, h: Tensor, c: Tensor) -> Any:
        y, (h, c) = m.lstm(x.clamp(-5, 5)[None], (h, c))
        return m.head(y[0]), h, c

    feeds = {"x": torch.randn(1, seen), "h": torch.randn(1, 1, units), "c": torch.randn(1, 1, units)}
    return Export(Wired(run, lstm=nn.LSTM(seen, units), head=head), [feeds], ["action", "new_h", "new_c"], dynamo=True)


@model("exported")
def crnn_reader(draw: Sizes) -> Export:
    width, units = draw.size(32), draw.size(64)
    convs = nn.Sequential(
        *(normed(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU()), nn.MaxPool2d(2)),
        *(normed(nn.Conv2d(16, width, 3, padding=1), nn.LeakyReLU()), nn.MaxPool2d((4, 2))),
    )
    parts = {"convs": convs, "gru": nn.GRU(4 * width, units, bidirectional=True), "head": nn.Linear(2 * units, 37)}
    net = Wired(lambda m, x: m.head(m.gru(m.convs(x).flatten(1, 2).permute(2, 0, 1))[0]).log_softmax(-1), **parts)
    return one(net, torch.randn(1, 1, 32, draw.size(128)))


class Searcher(nn.Module):
    """A greedy transducer search, whose control flow depends on the data."""

    def __init__(self, units: int, words: int) -> None:
        super().__init__()
        self.embed, self.cell = nn.Embedding(words, units), nn.Linear(2 * units, units)
        self.joint = nn.Linear(units, words)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        h, emitted = torch.zeros_like(frames[0]), [torch.zeros(1, dtype=torch.int64)]
        for t in range(frames.size(0)):
            word = self.joint(torch.tanh(frames[t] + h)).argmax(-1)
            if bool(word % 2 == 1):
                h = torch.tanh(self.cell(torch.cat([self.embed(word), h], -1)))
                emitted.append(word)
        return torch.cat(emitted), h


@model("exported")
def scripted_search(draw: Sizes) -> Export:
    units = draw.size(64)
    feeds = {"frames": torch.randn(draw.size(100), 1, units)}
    return Export(torch.jit.script(Searcher(units, draw.size(60))), [feeds], ["words", "h"])


@model("exported")
def text_encoder(draw: Sizes) -> Export:
    return one(encoder(draw), torch.randint(1000, (1, draw.size(48))), dynamo=True)


@model("exported")
def image_classifier(draw: Sizes) -> Export:
    return one(*convnet(draw), dynamo=True)


@model("quantised")
def tagger_int8(draw: Sizes) -> Export:
    net, words = tagger(draw)
    return one(net, torch.randint(words, (1, draw.size(40))), quantise="dynamic")


@model("quantised")
def encoder_int8(draw: Sizes) -> Export:
    return one(encoder(draw), torch.randint(1000, (1, draw.size(48))), quantise="dynamic")


@model("quantised")
def classifier_qdq(draw: Sizes) -> Export:
    return one(*convnet(draw), quantise="static")


@model("varying")
def amplifier_blocks(draw: Sizes) -> Export:
    """An audio host hands over blocks of any size."""
    units = draw.size(20)

    def run(m: Any, x: Tensor, h: Tensor, c: Tensor) -> Any:
        y, (h, c) = m.lstm(x, (h, c))
        return m.head(y) + x, h, c

    steps = [{"x": 0.3 * torch.randn(int(n), 1, 1)} for n in draw.rng.integers(2, 513, 200)]
    starts = {"h": torch.zeros(1, 1, units), "c": torch.zeros(1, 1, units)}
    net = Wired(run, lstm=nn.LSTM(1, units), head=nn.Linear(units, 1))
    return Export(net, steps, ["y", "new_h", "new_c"], {"x": 0}, {"new_h": "h", "new_c": "c"}, starts)


@model("varying")
def sentences(draw: Sizes) -> Export:
    steps = [{"x": torch.randint(1000, (1, int(n)))} for n in draw.rng.integers(3, 65, 100)]
    return Export(encoder(draw), steps, ["y"], {"x": 1})


@model("varying")
def growing_cache(draw: Sizes) -> Export:
    """A decoder that takes one token a run, and whose keys and values grow by one row."""
    width, layers = draw.size(96, 16), 4

    def run(m: Any, token: Tensor, *past: Tensor) -> Any:
        x, present = m.embed(token) + m.place.weight[past[0].shape[2]], []
        for number, layer in enumerate(m.layers):
            x, k, v = layer(x, *past[2 * number : 2 * number + 2])
            present += [k, v]
        return m.head(x[:, 0]), *present

    blocks = nn.ModuleList(block(width, 4) for _ in range(layers))
    net = Wired(
        run, embed=nn.Embedding(256, width), place=nn.Embedding(512, width), layers=blocks, head=nn.Linear(width, 256)
    )
    feedback = {f"present.{n}.{part}": f"past.{n}.{part}" for n in range(layers) for part in ("key", "value")}
    starts = {name: torch.zeros(1, 4, 0, width // 4) for name in feedback.values()}
    steps = [{"token": torch.randint(256, (1, 1))} for _ in range(400)]
    return Export(net, steps, ["logits", *feedback], dict.fromkeys(starts, 2), feedback, starts)


@model("streamed")
def wavenet_amplifier(draw: Sizes) -> Export:
    return one(wavenet(draw.size(16, 2)), 0.3 * torch.randn(1, 1, 8192), free={"x": 2}, time_axes={"y": 2})


@model("streamed")
def lstm_amplifier(draw: Sizes) -> Export:
    units = draw.size(20)
    net = Wired(
        lambda m, x: m.head(m.lstm(x)[0]) + x, lstm=nn.LSTM(1, units, batch_first=True), head=nn.Linear(units, 1)
    )
    return one(net, 0.3 * torch.randn(1, 4096, 1), free={"x": 1}, time_axes={"y": 1})


@model("streamed")
def separable_spotter(draw: Sizes) -> Export:
    """Centred convolutions, so each output waits for later frames; a stride; a mean over all the time so far."""
    width = draw.size(64)

    def separable(taps: int) -> nn.Module:
        depthwise = nn.Conv1d(width, width, taps, padding=taps // 2, groups=width)
        return residual(depthwise, normed(nn.Conv1d(width, width, 1), nn.ReLU()))

    body = nn.Sequential(
        normed(nn.Conv1d(40, width, 11, 2, 5), nn.ReLU()), *map(separable, (13, 15, 17)), nn.Conv1d(width, 8, 1)
    )
    net = Wired(lambda m, x: (y := m.body(x), y.mean(2)), body=body)
    feeds = {"x": torch.randn(1, 40, 1001)}
    return Export(net, [feeds], ["y", "mean"], {"x": 2}, time_axes={"y": 2, "mean": None}, late=24)


@model("streamed")
def waveform_denoiser(draw: Sizes) -> Export:
    """Frames by a strided convolution, a causal 2-D convolution and a GRU that make a mask, and overlap-add."""
    bins, units = draw.size(64, 4), draw.size(96)

    def run(m: Any, x: Tensor) -> Any:
        frames = m.analyse(x)
        seen = F.elu(m.conv(F.pad(frames.abs().log1p().transpose(1, 2)[:, None], (1, 1, 2, 0))))
        mask = m.mask(m.gru(seen.transpose(1, 2).flatten(2))[0]).sigmoid()
        return m.synthesise(frames * mask.transpose(1, 2))

    net = Wired(
        run,
        analyse=nn.Conv1d(1, bins, 32, 16),
        conv=nn.Conv2d(1, 4, 3, (1, 2)),
        gru=nn.GRU(2 * bins, units, batch_first=True),
        mask=nn.Linear(units, bins),
        synthesise=nn.ConvTranspose1d(bins, 1, 32, 16),
    )
    return one(net, torch.randn(1, 1, 8199), free={"x": 2}, time_axes={"y": 2}, late=16)
