"""Plans: their values, their streams, and their threads."""

import copy
import gc
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import graphstate as gs
import numpy as np
from graphstate import c
from numpy.testing import assert_allclose, assert_array_equal

MODELS = Path(__file__).resolve().parents[3] / "examples_c" / "models"


def identity(dtype):
    state = gs.State()
    x = state.graph.placeholder("x", dtype)
    return state.plan([x], [state.graph.op("Identity", x)])


def endless():
    """A state, and a plan that loops for as long as its input is true."""
    state = gs.State()
    g = state.graph
    go_on = g.placeholder("go_on", bool, [])
    one = g.constant(np.float32(1))
    return state, state.plan([go_on], g.while_loop([one], lambda _: go_on, lambda x: [g.op("Cos", x)]))


class Case(unittest.TestCase):
    def fails(self, status, cause, call, *arguments):
        with self.assertRaisesRegex(gs.Error, cause) as caught:
            call(*arguments)
        self.assertEqual(caught.exception.status, status)


class Values(Case):
    def test_every_dtype_comes_back(self):
        for dtype in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split():
            for shape in (), (0, 3), (2, 3):
                x = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
                assert_array_equal(identity(dtype).run(x)[0], x, strict=True)

    def test_bfloat16_is_that_of_ml_dtypes(self):
        import ml_dtypes

        x = np.array([1.5, -3], ml_dtypes.bfloat16)
        assert_array_equal(identity("bfloat16").run(x)[0], x, strict=True)

    def test_any_layout_is_taken(self):
        plan, x = identity(np.float32), np.arange(6, dtype=np.float32).reshape(2, 3)
        unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1)
        for given in x.T, x[:, ::-2], x.astype(">f4"), unaligned, np.broadcast_to(x, (2, 2, 3)), x[0, 1]:
            assert_array_equal(plan.run(given)[0], given)

    def test_strings_keep_every_byte(self):
        plan = identity(str)
        self.assertEqual(plan.run([[b"a\0", b"", b"\xff"]])[0].tolist(), [[b"a\0", b"", b"\xff"]])
        self.assertEqual(plan.run(np.array(["a", "é"]))[0].tolist(), [b"a", "é".encode()])
        self.assertEqual(plan.run(b"a\0")[0].item(), b"a\0")
        self.assertRaisesRegex(TypeError, "bytes or str", plan.run, ["a", None])

    def test_bad_inputs_are_named(self):
        plan = identity(np.float32)
        self.fails(c.GS_ERROR_DTYPE, "float64", plan.run, [1.0])
        self.fails(c.GS_ERROR_DTYPE, "datetime", plan.run, np.zeros(1, "M8[s]"))
        self.fails(c.GS_ERROR_INVALID_ARGUMENT, "input", plan.run)
        self.fails(c.GS_ERROR_INVALID_ARGUMENT, "NUL", gs.State().plan, ["a\0b"])
        self.assertRaisesRegex(TypeError, "a list", gs.State().plan, "x")

    def test_outputs_outlive_the_next_run_and_the_plan(self):
        with identity(np.int64) as plan:
            [first], [second] = plan.run([1]), plan.run([2])
        self.assertEqual([first.item(), second.item()], [1, 2])
        self.fails(c.GS_ERROR_INVALID_ID, "", plan.run, [1])

    def test_a_bound_call_reads_its_arrays_anew(self):
        plan, x = identity(np.float32), np.zeros(2, np.float32)
        run = plan.bind(x)
        self.fails(c.GS_ERROR_INVALID_ARGUMENT, "no bound run", plan.outputs)
        x[:] = 3
        run()
        del x, run
        self.assertEqual(plan.outputs()[0].tolist(), [3, 3])
        plan.prepare(np.zeros(9, np.float32))
        self.fails(c.GS_ERROR_INVALID_ARGUMENT, "no bound run", plan.outputs)
        self.assertRaisesRegex(ValueError, "input 0", plan.bind, np.zeros(4, np.float32)[::2])


class Streams(Case):
    def test_chunks_give_the_whole_sequence(self):
        state = gs.load(MODELS / "amplifier.onnx")
        x = np.sin(np.arange(50, dtype=np.float32))[None, None]
        plan = state.plan(["dry"], ["wet"]).stream("dry", 2)
        self.assertTrue(plan.prepare_up_to(x).is_allocation_free)
        self.assertEqual(plan.timing(), gs.Timing(axis=2, frames=1, fed=1, latency=2))
        pieces = [plan.run(chunk)[0] for chunk in np.split(x, [1, 1, 30], 2)] + plan.finish()
        assert_allclose(np.concatenate(pieces, 2), state.run({"dry": x})["wet"], atol=1e-5)

    def test_the_stream_state_moves_to_a_fork(self):
        state = gs.load(MODELS / "adder.onnx")
        self.assertEqual(state.graph.state_pairs(), {"hn": "h"})
        first, second = (it.plan(["bits"], ["sum"]).feed_back("hn", "h") for it in (state, state.fork()))
        ones, zeros = np.ones((1, 2), np.float32), np.zeros((1, 2), np.float32)
        first.run(ones)
        second.prepare(zeros)
        [name] = first.stream_state()
        self.assertGreater(second.put(name, first.get(name)).run(zeros)[0], 0.5)
        self.assertLess(first.reset().run(zeros)[0], 0.5)


class Threads(Case):
    def test_a_run_releases_the_gil(self):
        _, plan = endless()
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(plan.run, True)
            while not run.done():
                plan.cancel()
        self.fails(c.GS_ERROR_CANCELLED, "", run.result)
        self.assertEqual(plan.run(False), [1])
        self.fails(c.GS_ERROR_LIMIT, "", plan.set_budget(trips=10).run, True)

    def test_closing_a_state_ends_its_runs(self):
        state, plan = endless()
        started = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(started.set)
            run = pool.submit(plan.run, True)
            started.wait()
            state.close()
        with self.assertRaises(gs.Error) as caught:
            run.result()
        self.assertIn(caught.exception.status, (c.GS_ERROR_CANCELLED, c.GS_ERROR_INVALID_ID))

    def test_threads_that_share_a_plan_get_their_own_results(self):
        state = gs.State()
        x = state.graph.placeholder("x", np.int64)
        plan = state.plan([x], [state.graph.op("Neg", x)])
        with ThreadPoolExecutor(4) as pool:
            results = pool.map(lambda n: plan.run(np.full(n, n))[0].sum(), range(500))
        self.assertEqual(list(results), [-n * n for n in range(500)])

    def test_a_plan_keeps_its_state_alive_and_no_longer(self):
        state, plan = endless()
        id = state.id
        self.assertRaises(TypeError, copy.copy, state)
        del state
        gc.collect()
        self.assertEqual(plan.run(False), [1])
        del plan
        self.fails(c.GS_ERROR_INVALID_ID, "", c.gs_graph_reset, id)
