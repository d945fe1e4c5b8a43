"""Lookup tables, in both of TensorFlow's forms."""

import numpy as np
import tensorflow as tf

from ..generate.builder import BOOL, F32, I32, I64, after
from .recorder import Recorder, op, record

STRING, FORMS = tf.string, ("", "V2")


@record
def static(r: Recorder) -> None:
    words = r.texts([["b", "?"], ["", "a"]])
    for form in FORMS:
        table = op(f"HashTable{form}", key_dtype=STRING, value_dtype=I64)
        found = op(f"LookupTableFind{form}", table, words, np.int64(-1))
        r.step(found, error=True)
        fill = op(f"InitializeTable{form}", table, ["a", "b", "", "a"], np.array([1, 2, 3, 1], np.int64))
        r.step(fill)
        r.step(found, op(f"LookupTableSize{form}", table))
        names = op(f"HashTable{form}", key_dtype=I32, value_dtype=STRING)
        r.step(op(f"LookupTableImport{form}", names, r.given([7, -7], I32), r.texts(["up", "down"])))
        r.check(f"LookupTableFind{form}", names, r.given([-7, 0], I32), r.texts("?"))
        r.fails(f"LookupTableImport{form}", names, [1, 2, 3], ["a", "b", "c"])
        r.fails(f"InitializeTable{form}", op(f"HashTable{form}", key_dtype=I32, value_dtype=I32), [1, 1], [2, 3])


@record
def mutable(r: Recorder) -> None:
    keys = r.texts(["a", "b", "a"])
    for form in FORMS:
        table = op(f"MutableHashTable{form}", key_dtype=STRING, value_dtype=I64)
        found = op(f"LookupTableFind{form}", table, keys, np.int64(10))
        count = op(f"LookupTableInsert{form}", table, keys, found + [1, 2, 3])
        for _ in range(3):
            r.step(found, after(count, lambda: op(f"LookupTableSize{form}", table)))  # noqa: B023
        r.step(op(f"LookupTableImport{form}", table, ["b"], np.array([4], np.int64)))
        r.step(found, op(f"LookupTableExport{form}", table, Tkeys=STRING, Tvalues=I64))
        rows = op(f"MutableHashTableOfTensors{form}", key_dtype=I64, value_dtype=STRING, value_shape=[2])
        r.step(op(f"LookupTableInsert{form}", rows, np.array([3], np.int64), r.texts([["x", "y"]])))
        r.check(f"LookupTableFind{form}", rows, r.given([3, 4], I64), ["-", "?"])
    r.step(op("LookupTableRemoveV2", table, ["b", "absent"]))
    r.step(op("LookupTableFindV2", table, keys, r.given([1, 2, 3], I64)), op("LookupTableSizeV2", table))


@record
def in_loops_and_branches(r: Recorder) -> None:
    table = op("MutableHashTableV2", key_dtype=I64, value_dtype=STRING)

    def trip(i: tf.Tensor) -> tf.Tensor:
        longer = op("LookupTableFindV2", table, i - 1, "") + tf.as_string(i)
        return after(op("LookupTableInsertV2", table, i, longer), lambda: i + 1)

    def remove() -> tf.Tensor:
        return after(op("LookupTableRemoveV2", table, np.array([2], np.int64)), lambda: tf.constant(1))

    found = op("LookupTableFindV2", table, np.arange(6), "?")
    trips = r.given(5, I64)
    r.step(tf.while_loop(lambda i: i < trips, trip, [np.int64(0)]))
    for flag in False, True:
        r.step(tf.cond(r.given(flag, BOOL), remove, lambda: tf.constant(0)))
        r.step(found)


@record
def dense(r: Recorder) -> None:
    table = op("MutableDenseHashTableV2", np.int64(-1), np.int64(-2), value_dtype=F32, initial_num_buckets=4)
    r.step(op("LookupTableInsertV2", table, r.given([5, 9], I64), r.x(2)))
    r.check("LookupTableFindV2", table, r.given([9, 0], I64), 0.5)
    r.fails("LookupTableInsertV2", table, np.array([-2], np.int64), [1.0])
    r.check("LookupTableExportV2", table, Tkeys=I64, Tvalues=F32)


@record
def anonymous(r: Recorder) -> None:
    keys, types = r.texts(["a", "b"]), {"key_dtype": STRING, "value_dtype": F32}
    for table, value in (
        (op("AnonymousHashTable", **types), np.float32(1)),
        (op("AnonymousMutableHashTable", **types), np.float32(2)),
        (op("AnonymousMutableHashTableOfTensors", **types, value_shape=[2]), np.array([3, 4], np.float32)),
        (op("AnonymousMutableDenseHashTable", "", "-", value_dtype=F32, initial_num_buckets=4), np.float32(5)),
    ):
        fill = "LookupTableInsertV2" if "Mutable" in table.op.type else "InitializeTableV2"
        with tf.control_dependencies([op(fill, table, ["b"], np.expand_dims(value, 0))]):
            r.check("LookupTableFindV2", table, keys, 0 * value)


@record
def a_key_in_two_buckets(r: Recorder) -> None:
    table = op("MutableDenseHashTableV2", np.int64(-1), np.int64(-2), value_dtype=I64, initial_num_buckets=4)
    # TensorFlow wants a matrix of buckets, and its shape inference refuses one, so the rank is hidden from it.
    buckets = (
        tf.compat.v1.placeholder_with_default(np.array(x, np.int64), None)
        for x in ([[-1], [5], [5], [-2]], [[0], [1], [2], [0]])
    )
    r.step(op("LookupTableImportV2", table, *buckets))
    r.check("LookupTableFindV2", table, r.given([5, 6], I64), np.int64(9))
