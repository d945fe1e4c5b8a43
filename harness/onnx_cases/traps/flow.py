"""Control flow."""

from .draw import Draw, Trap, case


@case
def if_branches_differ_in_rank(d: Draw) -> Trap:
    """A squeeze of an open axis is exported as an If whose branches differ in rank."""
    return d.trap(
        d.choice(13, 16),
        """(float[2,A,3] x) => (y, shape) {
        sizes = Shape(x)
        size = Gather(sizes, one)
        single = Equal(size, one)
        either = If<then_branch=squeeze () => (float[2,3] fewer) { fewer = Squeeze(x, one) },
                    else_branch=keep () => (float[2,?,3] same) { same = Identity(x) }>(single)
        y = MatMul(either, w)
        shape = Shape(either)
    }""",
        [{"A": 1}, {}, {"A": 1}],
        one=[1],
        w=d.floats(3, 4),
    )


@case
def if_untaken_branch_would_fail(d: Draw) -> Trap:
    """Only the taken branch runs: the other may reshape to the wrong size or index out of range."""
    steps = [{"even": True, "A": 4}, {"even": False, "A": d.choice(7, 9)}, {"even": True, "A": 2}]
    return d.trap(
        d.choice(11, 16),
        """(bool even, float[A] x) => (y) {
        y = If<then_branch=pairs () => (float[?,2] paired) { paired = Reshape(x, shape) },
               else_branch=picks () => (float[1,2] picked) { picked = Gather(x, places) }>(even)
    }""",
        steps,
        shape=[-1, 2],
        places=[[6, d.integer(0, 5)]],
    )


@case
def loop_without_trip_count(d: Draw) -> Trap:
    """A while loop keeps the results of the turn that ends it, and its scan output's length depends on the data."""
    return d.trap(
        d.choice(11, 13, 16),
        """(float[3] x, int64 limit) => (y, count, history) {
        y, count, history = Loop<body=turn (int64 i, bool go, float[3] v, int64 n)
                => (bool again, float[3] next, int64 more, float[3] seen) {
            next = Mul(v, gain)
            more = Add(n, n)
            again = Less(more, limit)
            seen = Add(v, x)
        }>("", yes, x, one)
    }""",
        [{"limit": limit} for limit in (d.integer(9, 60), 1, 8)],
        yes=True,
        one=1,
        gain=d.positive(3),
    )


@case
def loop_without_condition(d: Draw) -> Trap:
    """A counted loop numbers its turns from 0, and its carried values all change at once, as in a swap."""
    return d.trap(
        d.choice(11, 13, 16),
        """(float[T,3] x, float[3] a, float[3] b) => (p, q, turns) {
        shape = Shape(x)
        trips = Gather(shape, zero)
        p, q, turns = Loop<body=turn (int64 i, bool go, float[3] u, float[3] v)
                => (bool again, float[3] new_u, float[3] new_v, int64 number) {
            again = Identity(go)
            row = Gather(x, i)
            new_u = Identity(v)
            new_v = Add(u, row)
            number = Identity(i)
        }>(trips, "", a, b)
    }""",
        zero=0,
    )


@case
def loop_zero_trips(d: Draw) -> Trap:
    """With a count of 0 or a false condition a loop returns its starting values and an empty scan output."""
    steps = [{"trips": trips, "start": start} for trips, start in ((0, True), (d.integer(2, 4), True), (3, False))]
    return d.trap(
        d.choice(11, 13, 16),
        """(int64 trips, bool start, float[2,3] x) => (y, history) {
        y, history = Loop<body=turn (int64 i, bool go, float[2,3] v) => (bool again, float[2,3] next, float[2,3] seen) {
            again = Identity(go)
            next = Add(v, w)
            seen = Neg(next)
        }>(trips, start, x)
    }""",
        steps,
        w=d.floats(3),
    )


@case
def loop_sequences(d: Draw) -> Trap:
    """A list that a loop appends to is exported as a carried sequence, whose tensors may differ in length."""
    return d.trap(
        d.choice(13, 16),
        """(float[H,3] x) => (joined, last, count) {
        pieces = SplitToSequence(x, four)
        count = SequenceLength(pieces)
        none = SequenceEmpty<dtype=1>()
        list = Loop<body=turn (int64 i, bool go, seq(float[?,3]) done) => (bool again, seq(float[?,3]) more) {
            again = Identity(go)
            piece = SequenceAt(pieces, i)
            scaled = Mul(piece, w)
            more = SequenceInsert(done, scaled)
        }>(count, "", none)
        joined = ConcatFromSequence<axis=0>(list)
        last = SequenceAt(list, minus_one)
    }""",
        [{"H": h} for h in (d.integer(5, 7), 9, 4)],
        four=4,
        minus_one=-1,
        w=d.floats(3),
    )


@case
def scan_reversed_and_inner_axes(d: Draw) -> Trap:
    """Each input and output of a Scan has its own axis and its own direction."""
    return d.trap(
        d.choice(11, 16),
        f"""(float[2,3] start, float[2,T,3] x, float[3,T] z) => (last, ahead, behind) {{
        last, ahead, behind = Scan<num_scan_inputs=2, scan_input_axes=[1, -1], scan_input_directions=[1, 0],
                scan_output_axes=[{d.choice(2, -1)}, 1], scan_output_directions=[0, 1],
                body=step (float[2,3] h, float[2,3] a, float[3] b) => (float[2,3] next, float[2,3] p, float[2,3] q) {{
            sum = Sum(h, a, b)
            next = Tanh(sum)
            p = Mul(next, b)
            q = Sub(next, a)
        }}>(start, x, z)
    }}""",
    )
