"""Discovery, building, training, files, profiles and pictures."""

import tempfile
from pathlib import Path

import graphstate as gs
import numpy as np
from graphstate import c
from test_running import MODELS, Case


def number(g, value):
    return g.constant(np.float32(value))


class Graphs(Case):
    def test_a_model_says_what_it_has(self):
        state = gs.State()
        state.import_bytes((MODELS / "adder.onnx").read_bytes())
        state.import_file(MODELS / "adder", ["serve"], prefix="other")
        g = state.graph
        self.assertEqual(g.signature_names(), ["other/serving_default", "serving_default"])
        inputs, outputs = g.signature()
        self.assertEqual((inputs["bits"].type, list(outputs)), ((np.float32, (None, 2)), ["hn", "sum"]))
        self.assertEqual((g["hn"].op, g["hn"].inputs[-1], "cn" in g), ("GRU", g["h"], False))
        self.assertEqual((len(g), g.inputs()[0].name), (len(list(g)), "bits"))
        self.assertEqual(len(g.variables()), len(state.variable_names()))
        self.assertEqual(gs.version(), c.library().gs_version().decode())

    def test_attributes_come_back(self):
        g = gs.State().graph
        x = g.constant(np.ones((1, 2, 2, 1), np.float32))
        attrs: dict[str, dict] = {
            "MaxPool": {"ksize": [1, 2, 2, 1], "strides": [1, 1, 1, 1], "padding": "VALID", "explicit_paddings": []},
            "Bucketize": {"boundaries": [0.5, 2]},
            "LeakyRelu": {"alpha": 0.25},
            "Cast": {"DstT": np.dtype(np.int8), "Truncate": True},
            "EnsureShape": {"shape": gs.ShapeAttr((1, None, 2, 1))},
            "Unpack": {"num": 1},
        }
        for op, values in attrs.items():
            with g.name_scope("layer"), g.after(x):
                node = g.op(op, x, **values)
            self.assertEqual({name: node.attr(name) for name in values}, values)
            self.assertEqual((node.node_name, node.controls), (f"layer/{op}", [x]))
            self.assertLessEqual(set(values), set(node.attr_names))
        self.assertEqual(g.op("Const", value=np.arange(2), dtype=np.int64).value().tolist(), [0, 1])
        self.assertRaisesRegex(TypeError, "mixes", g.op, "Bucketize", x, boundaries=[1, "a"])

    def test_blocks_compute_and_one_that_raises_is_dropped(self):
        g = gs.State().graph
        g.set_eager()
        x = number(g, 3)
        self.assertRaises(ZeroDivisionError, g.cond, g.constant(True), lambda: 1 / 0, list)
        branches = [lambda: [x], lambda: [g.op("Square", x)], lambda: [g.op("Neg", x)]]
        [chosen] = g.case(g.constant(np.int32(1)), branches)
        self.assertEqual(chosen.value(), 9)
        size = len(g)
        self.assertEqual(g.cond(g.constant(False), branches[1], branches[2])[0].value(), -3)
        g.rewind(size)
        self.assertEqual((len(g), g.is_eager()), (size, True))

    def test_a_model_is_trained_and_saved(self):
        state, two = gs.State(), np.float32(2)
        g = state.graph
        with g.variable_scope("line"):
            w = g.variable("w", np.float32(1))
        x = g.placeholder("x", np.float32, [])
        y = g.op("Mul", w, x, name="y")
        loss, step = g.op("SquaredDifference", y, number(g, 6)), g.global_step()
        [slope] = g.gradients([loss], [w])
        descent = gs.Optimiser("gradient_descent", g.exponential_decay(number(g, 0.125), step, 1, 0.5), step=step)
        clipped, whole = g.apply_gradients(descent, {w: g.clip("value", 4, [slope])[0]}), g.minimise(descent, loss)
        state.initialise()
        self.assertEqual(state.plan([x], [slope], [clipped]).run(two), [-16])
        self.assertEqual(state.get("line/w"), 1.5)
        state.plan([x], [], [whole]).run(two)
        self.assertEqual((state.get("line/w"), g.collection("trainable_variables")), (2.25, [w]))
        self.assertRaisesRegex(TypeError, "beta3", gs.Optimiser, "adam", x, beta3=1)

        g.define_signature("serving_default", {"in": x}, {"out": y})
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        state.save_model(folder / "model")
        files = [path for path in (folder / "model").rglob("*") if path.is_file()]
        saved, frozen = gs.State(), gs.State()
        saved.import_files({path.relative_to(folder / "model").as_posix(): path.read_bytes() for path in files})
        self.assertEqual(saved.run({"in": two}), {"out": 4.5})
        frozen.import_bytes(state.export_bytes(["y"], frozen=True), prefix="old")
        self.assertEqual(frozen.plan(["old/x"], ["old/y"]).run(two), [4.5])
        state.save_checkpoint(folder / "weights")
        state.initialise_all()
        self.assertEqual(state.get("line/w"), 1)
        state.restore_checkpoint(folder / "weights")
        self.assertEqual(state.get("line/w"), 2.25)

    def test_variables_hold_strings_within_limits(self):
        state = gs.State()
        state.put("words", [b"a\0", b"bc"])
        self.assertEqual(state.get("words").tolist(), [b"a\0", b"bc"])
        state.drop("words")
        self.assertFalse(state.has("words"))
        state.set_limit("memory", 1000)
        self.assertEqual((state.limit("memory"), state.memory_used()), (1000, 0))
        self.fails(c.GS_ERROR_LIMIT, "", state.put, "large", np.zeros(1000))
        self.fails(c.GS_ERROR_INVALID_ARGUMENT, "none of memory", state.limit, "time")

    def test_a_plan_is_profiled_and_drawn(self):
        state, value = gs.State(), np.array([0, 1], np.float32)
        x = state.graph.placeholder("x", np.float32, [2])
        plan = state.plan([x], [state.graph.op("Tanh", x, name="y")]).set_profiled()
        plan.run(value)
        plan.run(value)
        self.assertIn((["y"], 2), [(entry.nodes, entry.calls) for entry in plan.profile().entries])
        self.assertIn("Tanh", str(plan.profile()))
        self.assertIn("Tanh", plan.picture().text("dot"))
        self.assertIn("0.76", plan.picture_of_run(value).text("dot"))
        self.assertIn("<graphml", state.graph.picture(["y"]).cut(1).text("graphml"))
