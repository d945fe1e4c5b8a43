"""The ops that read or make the text of strings, and those that move strings."""

import numpy as np
import tensorflow as tf

from ..generate.builder import BOOL, F64, I32, I64
from .recorder import Recorder, op, record

WORDS = ["", " Größe  ΟΔΟΣ\t", "a,b,,c,", "日本語 text"]
BROKEN = [b"a\xffb", b"\xe6\x97", b"\xc0\xaf\xed\xa0\x80z"]
KERAS_PUNCTUATION = r'[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']'


@record
def moves(r: Recorder) -> None:
    x, y = r.texts([["a", "bb", ""], ["d", "a", "ff"]]), r.texts(["a", "", "ff"])
    r.check("Equal NotEqual Add", x, y)
    r.check("Equal", "a", x)
    r.check("SelectV2", r.given([[True], [False]], BOOL), x, "other")
    r.check("ZerosLike", x)
    r.step(tf.transpose(x)[::-1], tf.concat([x, [y]], 0), tf.tile(y, [2]), tf.reshape(x, [-1])[1::2])
    r.step(tf.gather(["no", "yes"], r.given([1, 0, 1], I32)), tf.gather_nd(x, r.given([[1, 2]], I32)))
    r.step(tf.pad(x, [[0, 1], [1, 0]], constant_values="-"), tf.pad(y, [[1, 0]]), tf.fill([2], y[2]))
    r.step(tf.tensor_scatter_nd_update(y, [[1]], ["new"]), tf.boolean_mask(y, tf.not_equal(y, "")))
    r.step(tf.one_hot(r.given([1, 0], I32), 2, "on", "off"), tf.unstack(x), tf.roll(y, 1, 0))
    r.check("UniqueWithCounts", tf.reshape(x, [-1]))
    r.check("ListDiff", tf.reshape(x, [-1]), y)
    r.step(tf.RaggedTensor.from_row_splits(y, r.given([0, 1, 3], I64)).to_tensor("?"))
    r.check("SparseToDense", r.given([[0, 1], [1, 0], [1, 1]], I64), np.array([2, 2], np.int64), y, "?")


@record
def flow(r: Recorder) -> None:
    x = r.texts(["a", "bb", "ccc"])
    r.step(tf.while_loop(lambda i, _: i < 3, lambda i, all: (i + 1, all + "<" + x[i] + ">"), (0, ""))[1])
    r.step(tf.map_fn(lambda word: tf.strings.upper(word) + "!", x))
    for flag in True, False:
        r.step(tf.cond(r.given(flag, BOOL), lambda: x[0] + "?", lambda: tf.constant("none")))


@record
def edits(r: Recorder) -> None:
    x = r.texts(WORDS)
    r.check("StringLower StringUpper StringStrip StringLength", r.texts([*WORDS, *BROKEN]))
    r.check("StringLower StringUpper", r.texts([*WORDS, *BROKEN, "A\0b"]), encoding="utf-8")
    r.check("StringLength", x, unit="UTF8_CHAR")
    for unit in "BYTE", "UTF8_CHAR":
        r.check("Substr", x, 0, 4, unit=unit)
        r.check("Substr", x[1:], r.given([[-3], [2]], I64), r.given([[2], [-1]], I64), unit=unit)
        r.fails("Substr", x, 1, 1, unit=unit)


@record
def joins(r: Recorder) -> None:
    x = r.texts([["a", "", "c"], ["dd", "e", ""]])
    r.check("StringJoin", [x, "-", x], separator="/")
    for axes in [0], [-1], [0, 1], [1, 0], np.array([], np.int32):
        r.check("ReduceJoin", x, axes, separator=",", keep_dims=len(axes) == 1)
    r.check("UnsortedSegmentJoin", x, r.given([1, 1], I32), 3, separator="+")
    r.fails("UnsortedSegmentJoin", x, r.given([1, 3], I32), 3)
    tokens, splits = r.texts(list("abcde")), r.given([0, 1, 1, 5], I64)
    pads = {"separator": " ", "left_pad": "<", "right_pad": ">"}
    for widths, pad, keep in ([1, 2], 0, False), ([3], -1, False), ([4], 1, True), ([3], 0, True):
        r.check(
            "StringNGrams", tokens, splits, ngram_widths=widths, pad_width=pad, preserve_short_sequences=keep, **pads
        )


@record
def splits(r: Recorder) -> None:
    x = r.texts(WORDS)
    for separator in "", ",", ",,":
        r.check("StringSplitV2", x, separator)
        r.check("StringSplitV2", x, separator, maxsplit=2)
    for delimiters in "", ", ":
        r.check("StringSplit", x, delimiters)
    r.check("StringSplit", x, ",", skip_empty=False)


@record
def patterns(r: Recorder) -> None:
    x = r.texts([*WORDS, "x{y} [1-2]&&٣ <é_b>", BROKEN[0]])
    spelt_otherwise = [
        r"\w+",
        r"\d|\s",
        r"\b",
        r"[^\W\d]",
        r"[[&&]",
        r"\<\Q.\E?",
        r"x{y",
        r"[\d-z]",
        r"\p{^L}",
        r"\141",
    ]
    for pattern in KERAS_PUNCTUATION, "[[:punct:]]", r"\pL*", r"(?i)Ö|\p{Han}", "^|$", ".", *spelt_otherwise:
        r.check("StaticRegexReplace", x, pattern=pattern, rewrite="_")
    r.check("StaticRegexReplace", x, pattern=r"(\w)(,)?", rewrite=r"\2\\\1\0", replace_global=False)
    r.check("RegexReplace", x, "a|e", "")
    r.check("RegexReplace", x, r.texts(" +"), r.texts("-"))
    r.check("StaticRegexFullMatch", x, pattern="a|a,.*|")
    r.check("RegexFullMatch", x, r.texts(r".*\w"))
    r.check("RegexFullMatch", x, ".*")
    r.fails("RegexFullMatch", x, r.texts("a("))


@record
def numbers(r: Recorder) -> None:
    x = r.given([0, -0.0, 2.5, -1234.5678, 1e-5, 999999.5, 1e20, np.inf, -np.inf, np.nan], F64)
    for notation in {}, {"scientific": True}, {"shortest": True}:
        r.check("AsString", x, **notation)
        r.check("AsString", tf.cast(x, tf.float32), precision=0, width=9, fill="0", **notation)
    for fill in " +-#":
        r.check("AsString", x, shortest=True, width=5, fill=fill)
        r.check("AsString", r.given([0, -7, 2**63 - 1], I64), width=3, fill=fill)
    for other in r.x(2, t=BOOL), r.x(2, t=tf.uint8), r.x(2, t=tf.complex64), r.texts(["a"]):
        r.check("AsString", other, width=3)
    r.check("StringToNumber", r.texts([" 1.5 ", "-.5e3", "+7", "INF", "nan", "0x1F", "1e99"]))
    r.check("StringToNumber", r.texts(["-12", " 007", "+3"]), out_type=I64)
    for word in "", "1.0", "2147483648", "1 2":
        r.fails("StringToNumber", r.texts([word]), out_type=I32)


@record
def formats(r: Recorder) -> None:
    inputs = [
        r.x(2, 3, 5),
        r.texts(['a"\n\x01é', ""]),
        r.texts("plain"),
        r.x(2, t=BOOL),
        r.given(1e-7),
        r.x(0, 2, t=I32),
    ]
    for summarize in 1, 3, -1:
        r.check("StringFormat", inputs, template="{} and {}{}, {} {} {}.", placeholder="{}", summarize=summarize)


@record
def unicode(r: Recorder) -> None:
    x = r.texts([*WORDS, *BROKEN])
    r.check("UnicodeDecode UnicodeDecodeWithOffsets", x, input_encoding="UTF-8")
    r.check("UnicodeDecodeWithOffsets", x, input_encoding="utf8", errors="ignore")
    r.check(
        "UnicodeDecode", x, input_encoding="UTF-8", replace_control_characters=True, replacement_char=63, Tsplits=I32
    )
    r.check(
        "UnicodeScript", r.given([-1, 32, 65, 0x301, 0x416, 0x4E2D, 0xD800, 0x10E80, 0x13000, 0x1FAE0, 0x110000], I32)
    )
    r.fails("UnicodeDecode", x, input_encoding="UTF-8", errors="strict")
    for encoding in "UTF-8", "UTF-16-BE", "UTF-32-BE":
        codes = r.given([65, 0x1F600, 0xE9, 0xD800, 0x110000], I32)
        r.check("UnicodeEncode", codes, np.array([0, 3, 3, 5], np.int64), output_encoding=encoding)
        r.check("UnicodeEncode", codes, np.array([0, 5], np.int64), output_encoding=encoding, errors="ignore")
        wide = op("UnicodeTranscode", r.texts(["aé😀", BROKEN[0]]), input_encoding="UTF-8", output_encoding=encoding)
        r.step(wide, op("UnicodeTranscode", wide, input_encoding=encoding, output_encoding="UTF-8"))
    r.check("UnicodeTranscode", r.texts(BROKEN), input_encoding="ISO-8859-1", output_encoding="UTF-8")


@record
def hashes(r: Recorder) -> None:
    lengths = r.given([0, 1, 3, 4, 7, 8, 9, 16, 17, 32, 33, 64, 65, 127, 128, 129, 192], I32)
    x = op("Substr", tf.broadcast_to(r.texts(bytes(range(33, 230))), lengths.shape), 0 * lengths, lengths)
    r.check("StringToHashBucket StringToHashBucketFast", x, num_buckets=2**63 - 1)
    r.check("StringToHashBucketStrong", x, num_buckets=2**63 - 1, key=[133, -137])
    for data in r.texts(["a", "bb"]), r.texts([["a", "bb"]]), r.x(2, 3):
        r.check("Fingerprint", data, "farmhash64")


@record
def crosses(r: Recorder) -> None:
    words = tf.SparseTensor(r.given([[0, 0], [0, 1], [2, 0]], I64), r.texts(["a", "b", "c"]), [3, 2])
    codes = words.with_values(r.given([5, -6, 1 << 40], I64))
    dense, ragged = r.texts([["x", "y"]] * 3), tf.RaggedTensor.from_row_splits(r.given([7, 8, 9], I64), [0, 2, 2, 3])
    hashed: dict = {"hashed_output": True, "num_buckets": 1000, "hash_key": 956888297470, "out_type": I64}
    joined: dict = {"hashed_output": False, "num_buckets": 0, "hash_key": 0, "out_type": tf.string}
    for sparse, others in ([words, codes], [dense]), ([], [dense, r.x(3, 1, t=I64)]):
        lists = [[x.indices for x in sparse], [x.values for x in sparse], [x.dense_shape for x in sparse], others]
        r.check("SparseCross", *lists, **joined, internal_type=I64)
        r.check("SparseCross", *lists, **hashed, internal_type=I64)
        r.check("SparseCrossV2", *lists, "+")
        r.check("SparseCrossHashed", *lists, 0, False, [1, 2])
    r.check("SparseCrossHashed", [codes.indices], [codes.values], [codes.dense_shape], [dense], 99, True, [1, 2])
    for crossed in tf.ragged.cross([dense, ragged, words]), tf.ragged.cross_hashed([ragged, dense]):
        r.step(crossed.values, crossed.row_splits)
