"""Strings, and the encoders of labels."""

from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from .recorder import Recorder, fed, record


def texts(value: Any) -> np.ndarray:
    return np.array(value, object)


@record
def text(r: Recorder) -> None:
    x = texts([["", " a  b c "], ["a,b,,", "Größe"]])
    r.check("StringConcat Equal", 20, x, texts(["", "!"]))
    r.check("Where", 20, fed([True, False]), x, texts("-"))
    r.check("RegexFullMatch", 20, x, pattern=r"\w.*,|")
    for attrs in {}, {"maxsplit": 1}, {"delimiter": ","}, {"delimiter": ",", "maxsplit": 1}:
        r.check("StringSplit", 20, x, out="y z", **attrs)
    words = texts([["The", "Élan", "the"]])
    neutral: dict[str, Any] = {"locale": "C.UTF-8"}
    r.check("StringNormalizer", 10, words, case_change_action="UPPER", **neutral)
    r.check(
        "StringNormalizer", 10, words, stopwords=["the"], is_case_sensitive=1, case_change_action="LOWER", **neutral
    )
    r.check("StringNormalizer", 10, words[0], stopwords=["THE", "élan"], **neutral)
    r.check("Unique", 11, words[0], out="y i j n")


@record
def casts(r: Recorder) -> None:
    for x in fed([0.1, -2, 1e-9, np.nan, -np.inf]), fed([3, -4]), fed([True, False]):
        r.check("Cast", 19, x, to=TensorProto.STRING)
    r.check("Cast", 19, texts(["0.5", "-1e3", "NaN", "+INF"]), to=TensorProto.FLOAT)
    r.check("Cast", 19, texts(["12", "-3"]), to=TensorProto.INT8)


@record
def labels(r: Recorder) -> None:
    words, codes, names = texts([["b", "?", "a"]]), fed([1, 7, 0]), ["a", "b"]
    encoder = "ai.onnx.ml.LabelEncoder"
    r.check(encoder, 14, words, classes_strings=names, default_int64=-5)
    r.check(encoder, 14, codes, classes_strings=names, default_string="?")
    r.check(encoder, 14, words, version=2, keys_strings=names, values_floats=[0.5, 2.0])
    r.check(encoder, 14, codes, version=2, keys_int64s=[7, 0], values_strings=names)
    r.check(encoder, 14, fed([np.nan, -0.0, 3]), version=4, keys_floats=[0.0, np.nan], values_int64s=[1, 2])
    values, default = (numpy_helper.from_array(np.array(value, np.int16)) for value in ([4, 5], [42]))
    r.check(encoder, 14, words, version=4, keys_strings=names, values_tensor=values, default_tensor=default)
    categories: dict = {"cats_strings": names, "cats_int64s": [7, 1]}
    r.check("ai.onnx.ml.CategoryMapper", 14, words, **categories, default_int64=9)
    r.check("ai.onnx.ml.CategoryMapper", 14, codes, **categories, default_string="?")
