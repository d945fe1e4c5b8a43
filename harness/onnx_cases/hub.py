"""Downloads three large published ONNX models from Hugging Face, and makes cases of them.

Each case's model.onnx is a link into the download cache, as a user's would be.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from ..cases import Arrays, save_spec
from .record import record

RANDOM = np.random.default_rng(0)


def sentence(length: int) -> Arrays:
    ids = RANDOM.integers(1000, 20000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def phonemes(length: int) -> Arrays:
    """With both noise scales at 0 the speech does not depend on the random numbers."""
    ids = RANDOM.integers(3, 60, (1, length))
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.array([0, 1, 0], np.float32)}


MODELS = {
    "minilm": ("published", "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", sentence),
    "minilm_int8": ("quantised", "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", sentence),
    "piper": ("published", "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", phonemes),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path)


def main(options: argparse.Namespace) -> None:
    for name, (group, repository, path, feeds) in MODELS.items():
        folder = options.out / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.onnx").unlink(missing_ok=True)
        (folder / "model.onnx").symlink_to(hf_hub_download(repository, path))
        spec = record(folder, [feeds(length) for length in (32, 9, 57)], {}, {})
        save_spec(folder, {"group": group, "source": repository} | spec)
