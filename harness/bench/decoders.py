"""Decodes greedily with the models that `onnx decoders` exports, beside ONNX Runtime on one thread.

It fails unless every token is ONNX Runtime's. Figures are microseconds a token, the prompt's run included: `first` is
the first sequence after a load, with all the compiling that is left until then, and `later` the mean of the others,
which have other prompts. Each is the best of several loads, with the engines taking turns. We are timed twice: with the
caller passing each run's cache to the next, as it does for ONNX Runtime, and with the plan feeding it back.
"""

import argparse
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import onnx

from ..cases import Arrays, load_array
from ..package import gs
from . import engines
from .timing import add_library_argument, load_on_one_core, print_lead

SUFFIX, PEER = ".decoder.json", "onnxruntime"
# Both vocabularies have their special tokens from here on. Leaving them out keeps a sequence from ending.
TEXT_TOKENS = 50256


class Decoder:
    """A model with the inputs and outputs that Optimum names."""

    def __init__(self, path: Path) -> None:
        spec = json.loads(path.read_text())
        self.name = path.name.removesuffix(SUFFIX)
        self.model: Path = path.parent / spec["model"]
        self.prompts: list[list[int]] = spec["prompts"]
        graph = onnx.load(self.model).graph
        shapes = {port.name: port.type.tensor_type.shape.dim for port in graph.input}
        self.inputs = list(shapes)
        pasts = {port.name: port.name.replace("present", "past_key_values") for port in graph.output[1:]}
        # From outputs to inputs: the caches that grow, and those of the encoder, which the first run fills.
        self.growing = {output: name for output, name in pasts.items() if ".encoder." not in name}
        self.filled = {output: name for output, name in pasts.items() if output not in self.growing}
        self.empty = {
            name: np.zeros((1, shapes[name][1].dim_value, 0, shapes[name][3].dim_value), np.float32)
            for name in pasts.values()
        }
        self.fixed = {name: load_array(path.parent / file) for name, file in spec["fixed"].items()}
        self.fixed |= {name: self.empty[name] for name in self.filled.values()}

    def feeds(self, tokens: list[int], position: int) -> Arrays:
        """The inputs that follow from the tokens, the first of which is at `position`."""
        positions = np.arange(position, position + len(tokens))
        known = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, position + len(tokens)), np.int64),
            "position_ids": positions[None],
            "cache_position": positions,
            "use_cache_branch": np.array([position > 0]),
        }
        return {name: x for name, x in known.items() if name in self.inputs}


class Engine(Protocol):
    """Holds the caches that grow."""

    def run(self, feeds: Arrays) -> None: ...

    def output(self, name: str) -> np.ndarray: ...

    def reset(self) -> None: ...


class OnnxRuntime:
    def __init__(self, decoder: Decoder, _: ExitStack) -> None:
        self.decoder = decoder
        self.step = engines.onnxruntime_step(decoder.model)
        self.reset()

    def run(self, feeds: Arrays) -> None:
        self.results.update(self.step(feeds | {name: self.results[y] for y, name in self.decoder.growing.items()}))

    def output(self, name: str) -> np.ndarray:
        return self.results[name]

    def reset(self) -> None:
        self.results = {output: self.decoder.empty[name] for output, name in self.decoder.growing.items()}


class Ours:
    """It runs its plan through the C API, where lent outputs may be the next run's inputs without a copy."""

    def __init__(self, feeds_back: bool, decoder: Decoder, cleanup: ExitStack) -> None:
        loops = [(output, name, decoder.empty[name]) for output, name in decoder.growing.items()]
        passed, fed_back = ([], loops) if feeds_back else (loops, [])
        self.starts = gs.Views(start for _, _, start in passed)
        self.cache = self.starts.structs()
        self.feeds = [name for name in decoder.inputs if name not in decoder.growing.values()]
        self.fetches = [*(output for output, _, _ in passed), "logits", *decoder.filled]
        self.outputs = (gs.c.gs_view * len(self.fetches))()
        state = cleanup.enter_context(gs.load(decoder.model))
        self.plan = state.plan([*(name for _, name, _ in passed), *self.feeds], self.fetches)
        for loop in fed_back:
            self.plan.feed_back(*loop)

    def run(self, feeds: Arrays) -> None:
        fed = gs.Views(feeds[name] for name in self.feeds)
        views = [*self.cache, *fed.structs()]
        gs.c.gs_plan_run(self.plan.id, (gs.c.gs_view * len(views))(*views), len(views), self.outputs, len(self.outputs))
        self.cache = self.outputs[: len(self.cache)]

    def output(self, name: str) -> np.ndarray:
        return gs.copy_of(self.outputs[self.fetches.index(name)])

    def reset(self) -> None:
        self.cache = self.starts.structs()
        self.plan.reset()


def decode(engine: Engine, decoder: Decoder, prompt: list[int], count: int) -> list[int]:
    tokens, position, fixed = list(prompt), 0, decoder.fixed
    for _ in range(count):
        engine.run(fixed | decoder.feeds(tokens[position:], position))
        if position == 0:
            fixed = fixed | {name: engine.output(output) for output, name in decoder.filled.items()}
        position = len(tokens)
        tokens.append(int(engine.output("logits")[0, -1, :TEXT_TOKENS].argmax()))
    engine.reset()
    return tokens[len(prompt) :]


Loader = Callable[[Decoder, ExitStack], Engine]


def decode_all(load: Loader, decoder: Decoder, count: int) -> tuple[list[list[int]], dict[str, float]]:
    """The tokens after each prompt, and the two figures."""
    sequences, times = [], []
    with ExitStack() as cleanup:
        engine = load(decoder, cleanup)
        for prompt in decoder.prompts:
            start = time.perf_counter()
            sequences.append(decode(engine, decoder, prompt, count))
            times.append((time.perf_counter() - start) / count * 1e6)
    return sequences, {"first": times[0], "later": statistics.mean(times[1:])}


def compare(decoder: Decoder, options: argparse.Namespace) -> bool:
    """Prints the figures, and tells whether all our tokens are right."""
    loaders: dict[str, Loader] = {
        PEER: OnnxRuntime,
        "passed": partial(Ours, False),
        "fed back": partial(Ours, True),
    }
    best = {name: {"first": math.inf, "later": math.inf} for name in loaders}
    for _ in range(options.loads):
        for name in list(best):
            try:
                sequences, times = decode_all(loaders[name], decoder, options.tokens)
                if name == PEER:
                    wanted = sequences
                if wrong := [(got, want) for got, want in zip(sequences, wanted, strict=True) if got != want]:
                    raise ValueError("WRONG tokens: got {}, want {}".format(*wrong[0]))
                best[name] = {kind: min(spent, best[name][kind]) for kind, spent in times.items()}
            except (gs.Error, ValueError) as error:
                print(f"{decoder.name}, {name}: {error}", flush=True)
                del best[name]
    is_right = len(best) == len(loaders)
    theirs = best.pop(PEER)
    for name, times in best.items():
        for kind, spent in times.items():
            print_lead(f"{decoder.name}, {name}, {kind}", {PEER: theirs[kind]}, spent)
    return is_right


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_library_argument(parser)
    parser.add_argument("folder", type=Path, help="what `onnx decoders` wrote")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="distilgpt2, whisper-tiny or whisper-tiny-merged")
    parser.add_argument("--tokens", type=int, default=64, help="after each prompt (default: 64)")
    parser.add_argument("--loads", type=int, default=3, help="for each engine (default: 3)")


def main(options: argparse.Namespace) -> int:
    paths = sorted(options.folder.rglob(f"*{SUFFIX}"))
    paths = [path for path in paths if not options.only or path.name.removesuffix(SUFFIX) in options.only]
    if not paths:
        sys.exit("no decoder was found; `python -m harness onnx decoders FOLDER` exports them")
    load_on_one_core(options)
    verdicts = [compare(Decoder(path), options) for path in paths]
    return int(not all(verdicts))
