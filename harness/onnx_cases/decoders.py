"""Exports distilgpt2 and whisper-tiny to ONNX with their caches, as Optimum does by default, for `bench decoders`.

Each decoder gets a JSON file that names its model, its prompts, and the files of the inputs that no token changes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime as ort
from optimum.exporters.onnx import main_export
from transformers import AutoTokenizer, WhisperFeatureExtractor

from ..cases import Arrays, save_arrays

TEXTS = [
    "The lighthouse keeper climbed the stairs and",
    "In 1969,",
    "To bake bread you need flour, water, salt and yeast. First",
    "A compiler turns source code into",
]
SAMPLE_RATE = 16000


def describe(model: Path, name: str, prompts: list[list[int]], fixed: Arrays) -> None:
    files = save_arrays(model.parent, name, fixed)
    (model.parent / f"{name}.decoder.json").write_text(
        json.dumps({"model": model.name, "prompts": prompts, "fixed": files})
    )


def run(model: Path, feeds: Arrays) -> Arrays:
    session = ort.InferenceSession(model)
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, feeds), strict=True))


def distilgpt2(folder: Path) -> None:
    main_export("distilbert/distilgpt2", folder, "text-generation-with-past", do_validation=False)
    describe(folder / "model.onnx", "distilgpt2", AutoTokenizer.from_pretrained(folder)(TEXTS).input_ids, {})


def whisper(folder: Path) -> None:
    """Both forms of the decoder, on a warbling tone. The merged one fills its own cache of the encoder's states."""
    main_export("openai/whisper-tiny", folder, "automatic-speech-recognition-with-past", do_validation=False)
    time = np.arange(5 * SAMPLE_RATE) / SAMPLE_RATE
    audio = np.sin(900 * time + 40 * np.sin(9 * time)) ** 5 * np.sin(7 * time)
    features = WhisperFeatureExtractor()(audio, sampling_rate=SAMPLE_RATE, return_tensors="np").input_features
    heard = run(folder / "encoder_model.onnx", {"input_features": features})["last_hidden_state"]
    states = {"encoder_hidden_states": heard}
    tokenizer = AutoTokenizer.from_pretrained(folder, language="english", task="transcribe")
    prompts = [ids[:-1] for ids in tokenizer(TEXTS).input_ids]  # Without the end of the text.
    describe(folder / "decoder_model_merged.onnx", "whisper-tiny-merged", prompts, states)

    first = run(folder / "decoder_model.onnx", states | {"input_ids": np.array(prompts[:1])})
    cache = {name.replace("present", "past_key_values"): x for name, x in first.items() if ".encoder." in name}
    # This form takes one token a run.
    describe(folder / "decoder_with_past_model.onnx", "whisper-tiny", [ids[-1:] for ids in prompts], cache)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path)


def main(options: argparse.Namespace) -> None:
    distilgpt2(options.out / "distilgpt2")
    whisper(options.out / "whisper-tiny")
