"""Branches, loops, sequences and optionals."""

from .recorder import Recorder, fed, record


@record
def branches(r: Recorder) -> None:
    arms = "then_branch = t () => (p) { p = Neg(x) }, else_branch = e () => (q) { q = Concat<axis=0>(x, x) }"
    for opset, choice in (7, fed(True)), (11, fed([False])), (16, False):
        r.graph(opset, "y", f"y = If<{arms}>(c)", c=choice, x=r.x(2))


@record
def loops(r: Recorder) -> None:
    doubling = """body = b (int64 i, bool go, float[2] v) => (bool more, float[2] w, int64 count) {
        w = Add(v, v) top = ReduceMax<keepdims=0>(w) more = Less(top, limit) count = Identity(i) }"""
    for opset, trips, go in (9, 2, True), (11, 9, True), (13, 9, False), (16, 0, True):
        nodes = f"y, counts = Loop<{doubling}>(n, c, x)"
        r.graph(opset, "y, counts", nodes, n=fed(trips), c=fed(go), x=fed([1.0, -3]), limit=10.0)
    growing = "body = b (int64 i, bool go, float[N] v) => (more, w) { w = Concat<axis=0>(v, x) more = Identity(go) }"
    r.graph(13, "y", f'y = Loop<{growing}>(n, "", x)', n=fed(2), x=r.x(2))


@record
def scans(r: Recorder) -> None:
    body = (
        "num_scan_inputs=1, body = b (float[2] s, float[2] v) => (float[2] t, float[2] u) { t = Sub(v, s) u = Neg(t) }"
    )
    nodes = f"y, z = Scan<{body}, directions=[1]>(lengths, start, x)"
    r.graph(8, "y, z", nodes, lengths=fed([3, 2]), start=r.x(2, 2), x=r.x(2, 3, 2))
    nodes = f"y, z = Scan<{body}, scan_input_directions=[1], scan_output_directions=[1]>(start, x)"
    r.graph(9, "y, z", nodes, start=r.x(2), x=r.x(3, 2))
    nodes = f"y, z = Scan<{body}, scan_input_axes=[-1], scan_output_axes=[-1]>(start, x)"
    r.graph(11, "y, z", nodes, start=r.x(2), x=r.x(2, 3))


@record
def sequences(r: Recorder) -> None:
    def joined(opset: int, nodes: str, **inputs: object) -> None:
        r.graph(opset, "y, n", f"{nodes} y = ConcatFromSequence<axis=-1>(s) n = SequenceLength(s)", False, **inputs)

    a, b, pair = r.x(1, t="i8"), r.x(2, t="i8"), "p = SequenceConstruct(a, b)"
    joined(11, "e = SequenceEmpty<dtype=7>() s = SequenceInsert(e, a)", a=a)
    joined(11, f"{pair} s = SequenceInsert(p, b, at)", a=a, b=b, at=fed(-2, "i4"))
    joined(11, f"{pair} s = SequenceErase(p)", a=a, b=b)
    joined(11, f"{pair} s = SequenceErase(p, at)", a=a, b=b, at=fed(-2))
    joined(11, "s = SplitToSequence<axis=-2, keepdims=0>(x)", x=r.x(3, 2))
    joined(
        17,
        f"{pair} s = SequenceMap<body = m (int64[N] v, int64[1] k) => (int64[N] w) {{ w = Mul(v, k) }}>(p, a)",
        a=a,
        b=b,
    )
    for split in 2, [1, 0, 4]:
        r.graph(11, "y", "s = SplitToSequence<axis=1>(x, k) y = SequenceAt(s, at)", x=r.x(1, 5), k=split, at=fed(-1))
    r.graph(11, "y", "s = SequenceConstruct(b, b) y = ConcatFromSequence<axis=-1, new_axis=1>(s)", b=b)


@record
def optionals(r: Recorder) -> None:
    r.graph(15, "has, y", "o = Optional(x) has = OptionalHasElement(o) y = OptionalGetElement(o)", x=r.x(2))
    r.graph(15, "has", "o = Optional<type = float[2]>() has = OptionalHasElement(o)")
    r.graph(18, "has, y", "has = OptionalHasElement(x) y = OptionalGetElement(x)", x=r.x(2, t="i4"))
