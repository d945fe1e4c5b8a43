"""The ops that parse tf.Example, CSV, WAV, Base64 and raw bytes."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..generate.builder import F32, I32, I64
from .recorder import Recorder, op, record

io, STRING = tf.io, tf.string


def feature(values: list | None) -> tf.train.Feature:
    """Without values it has no list at all."""
    made = tf.train.Feature()
    if values is not None:
        kinds = {bytes: made.bytes_list, float: made.float_list, int: made.int64_list}
        kinds[type(values[0])].value.extend(values)
    return made


def example(**features: list | None) -> bytes:
    made = tf.train.Example(features={"feature": {key: feature(values) for key, values in features.items()}})
    return made.SerializeToString(deterministic=True)


def sequence(context: bytes, **lists: list) -> bytes:
    made = tf.train.SequenceExample.FromString(context)
    for key, steps in lists.items():
        made.feature_lists.feature_list[key].feature.extend(map(feature, steps))
    return made.SerializeToString(deterministic=True)


def components(parsed: Any) -> list:
    return tf.nest.flatten(parsed, expand_composites=True)


FULL = example(point=[1.5, -2.0], n=[-300], tags=[b"a", b""], codes=[1, 2, 3, 1 << 40], unused=[1])
BARE = example(point=[0.0, 1.0], n=None)
UNPACKED = bytes.fromhex("0a170a150a05706f696e74120c120a0d0000803f0d00000040")


@record
def examples(r: Recorder) -> None:
    features = {
        "point": io.FixedLenFeature([2], F32),
        "n": io.FixedLenFeature([], I64, 5),
        "name": io.FixedLenFeature([1], STRING, ["nobody"]),
        "tags": io.VarLenFeature(STRING),
        "codes": io.FixedLenSequenceFeature([2], I64, allow_missing=True, default_value=-1),
    }
    batch = r.texts([FULL, BARE, UNPACKED, BARE + example(point=[3.0, 4.0], tags=[b"later"])])
    r.step(components(io.parse_example(batch, features)))
    r.step(components(io.parse_example(batch, {"tags": io.RaggedFeature(STRING), "codes": io.VarLenFeature(I64)})))
    r.step(components(io.parse_single_example(r.texts(FULL), features)))
    r.step(components(io.parse_single_example(r.texts(FULL), {"tags": io.RaggedFeature(STRING)})))
    r.step(components(io.parse_example(r.texts(np.empty(0, object)), features)))
    for bad in (
        example(),
        example(point=[1.0]),
        example(point=[1, 2]),
        b"\n\x05ab",
        b"\n\x02\x08\x01",
        BARE + example(codes=[1]),
    ):
        r.step(components(io.parse_example(r.texts([FULL, bad]), features)), error=True)
    dense = {"dense_shapes": [[2]], "sparse_types": [STRING]}
    r.check("ParseExample", batch, np.empty(0, object), ["tags"], ["point"], [np.array([], np.float32)], **dense)
    r.check("ParseExample", batch, np.empty(0, object), ["tags"], [], [], dense_shapes=[], sparse_types=[STRING])
    keys = {"num_sparse": 1, "sparse_keys": ["tags"], "dense_keys": ["point"]}
    r.check("ParseSingleExample", r.texts(FULL), [np.array([], np.float32)], **keys, **dense)


@record
def sequences(r: Recorder) -> None:
    first = sequence(FULL, frames=[[1.0, 2.0], [3.0, 4.0]], words=[[b"a"], [b"b", b"c"]])
    batch = r.texts([first, sequence(example(), frames=[[5.0, 6.0]])])
    context = {"n": io.FixedLenFeature([], I64, 5), "tags": io.VarLenFeature(STRING)}
    lists = {
        "frames": io.FixedLenSequenceFeature([2], F32),
        "absent": io.FixedLenSequenceFeature([], STRING, allow_missing=True),
        "words": io.VarLenFeature(STRING),
    }
    ragged = {"codes": io.RaggedFeature(I64)}, {"words": io.RaggedFeature(STRING)}
    for features in (context, lists), ragged:
        r.step(components(io.parse_sequence_example(batch, *features)))
        r.step(components(io.parse_single_sequence_example(r.texts(first), *features)))
    r.step(components(io.parse_sequence_example(r.texts([FULL]), context, lists)), error=True)
    types = {
        "feature_list_sparse_types": [STRING],
        "feature_list_dense_types": [F32],
        "feature_list_dense_shapes": [[2]],
    }
    r.check("ParseSingleSequenceExample", r.texts(first), ["frames"], [], [], ["words"], ["frames"], [], "", **types)
    keys = {"feature_list_sparse_keys": ["words"], "feature_list_dense_keys": ["frames"]}
    others: dict[str, Any] = {
        "feature_list_dense_missing_assumed_empty": [],
        "context_sparse_keys": [],
        "context_dense_keys": [],
    }
    counts = {"Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}
    r.check("ParseSequenceExample", batch, np.empty(0, object), [], **keys, **others, **counts, **types)


@record
def csv(r: Recorder) -> None:
    defaults = [np.array([], np.int32), [0.5], ["none"]]
    r.check("DecodeCSV", r.texts(['1,2.5,"a,""b"""', " -2 ,,", "3,NA,x y"]), defaults, na_value="NA")
    r.check(
        "DecodeCSV",
        r.texts([['a;"b;7;c']]),
        [[""], np.array([], np.int64)],
        field_delim=";",
        use_quote_delim=False,
        select_cols=[1, 2],
    )
    for bad in ",1,a", "1,2", "1,2,3,4", "x,2,a", '1,2,"a', '1,2,a"b', '1,2,"a"b':
        r.fails("DecodeCSV", r.texts([bad]), defaults)


@record
def encodings(r: Recorder) -> None:
    x = r.texts([b"", b"\xfb", b"\xff\xfe", b"abc"])
    for pad in False, True:
        encoded = op("EncodeBase64", x, pad=pad)
        r.step(encoded, op("DecodeBase64", encoded))
    for bad in "a", "ab+/":
        r.fails("DecodeBase64", r.texts([bad]))
    raw = r.texts([b"\x01\x02\x03\x04", b"\x00\x00\x80\x3f"])
    r.check("DecodeRaw", raw, out_type=F32)
    r.check("DecodeRaw", raw, out_type=tf.int16, little_endian=False)
    r.fails("DecodeRaw", raw, out_type=I64)
    r.fails("DecodeRaw", x, out_type=tf.uint8)
    r.check("DecodePaddedRaw", x, 2, out_type=tf.uint8)


@record
def wav(r: Recorder) -> None:
    file = op("EncodeWav", r.x(3, 2), r.given(8000, I32))
    r.step(file, op("DecodeWav", file))
    for channels, samples in (1, 2), (3, 4):
        r.check("DecodeWav", file, desired_channels=channels, desired_samples=samples)
    r.fails("DecodeWav", op("Substr", file, 0, 50))
    r.fails("DecodeWav", r.texts("RIFF"))


@record
def tensors(r: Recorder) -> None:
    for x in r.x(2, 3), r.x(130, 0, t=I64), r.x(t=tf.bool), r.texts([["a", ""]]):
        message = op("SerializeTensor", x)
        r.step(message, op("ParseTensor", message, out_type=x.dtype))
    for t, values in (F32, [1.5, 2]), (tf.int8, [-3]), (tf.float16, [0.5]), (tf.complex64, [1 - 2j]), (STRING, ["a"]):
        listed = tf.make_tensor_proto(values, t, [3]).SerializeToString()
        r.check("ParseTensor", r.texts(listed), out_type=t)
    r.fails("ParseTensor", r.texts(listed), out_type=F32)
    r.fails("ParseTensor", r.texts(listed[:-1]), out_type=STRING)
