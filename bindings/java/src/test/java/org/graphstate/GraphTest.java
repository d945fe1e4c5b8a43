package org.graphstate;

import static org.graphstate.DataType.FLOAT32;
import static org.graphstate.Fixtures.assertFails;
import static org.graphstate.Fixtures.floats;
import static org.graphstate.Fixtures.vector;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.graphstate.Repository.Connection;
import org.graphstate.c.CApi;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Discovery, building, training, files, profiles, pictures and layers. */
class GraphTest {
    private static final long[] ONE = {1};

    private final State state = new State();
    private final Graph g = state.graph();

    @TempDir
    Path folder;

    @AfterEach
    void close() {
        state.close();
    }

    private Output number(double value) {
        return g.scalar(FLOAT32, value);
    }

    private static float result(Plan plan, float input) {
        return floats(plan.run(Tensor.scalar(input))[0])[0];
    }

    @Test
    void aModelSaysWhatItHas() {
        state.importResource("models/adder.onnx");
        assertEquals(List.of("serving_default"), g.signatureNames());
        Signature signature = g.signature("serving_default");
        assertEquals("FLOAT32[-1, 2]", signature.inputs.get("bits").type.toString());
        assertEquals(List.of("hn", "sum"), List.copyOf(signature.outputs.keySet()));
        assertEquals(Map.of("hn", "h"), g.statePairs("serving_default"));
        assertEquals(List.of(g.find("bits"), g.find("h")), g.inputs());
        assertEquals("GRU", signature.outputs.get("hn").tensor.op());
        assertEquals("sum", g.outputs().get(0).name());
        assertEquals(g.size(), g.nodes().size());
        assertFalse(g.has("cn"));
        assertFails(CApi.GS_ERROR_NOT_FOUND, "serving_default", () -> g.signature("other"));
    }

    @Test
    void aNodeHasItsAttributesAndEdges() {
        Output x = g.ones(FLOAT32, 1, 2, 2, 1);
        Output first = g.zeros(FLOAT32);
        Attrs attrs = new Attrs().setInts("ksize", 1, 2, 2, 1).setInts("strides", 1, 1, 1, 1).set("padding", "VALID");
        Output pool = g.nameScope("é", () -> g.after(List.of(first), () -> g.op("", "MaxPool", attrs, x)));
        assertEquals("é/MaxPool", pool.nodeName());
        assertEquals(List.of(List.of(x), List.of(first)), List.of(pool.inputs(), pool.controls()));
        assertArrayEquals(new long[] {1, 2, 2, 1}, pool.attrInts("ksize"));
        assertEquals(CApi.GS_ATTR_LIST + CApi.GS_ATTR_INT, pool.attrKind("ksize"));
        assertEquals("VALID", pool.attrString("padding", 0));
        Output buckets = g.op("", "Bucketize", new Attrs().setFloats("boundaries", 0.5f, 2), x);
        assertArrayEquals(new float[] {0.5f, 2}, buckets.attrFloats("boundaries"));
        assertEquals(1, buckets.value().ints().get());
        Output open = g.placeholder("open", FLOAT32, (long[]) null);
        assertTrue(open.attrShape("shape", 0).isEmpty());
        assertFails(CApi.GS_ERROR_UNSUPPORTED, "known shape", open::value);
    }

    @Test
    void blocksComputeAndOneThatThrowsIsDropped() {
        g.setEager(true);
        Output x = number(3);
        assertFails(CApi.GS_ERROR_UNSUPPORTED, "Frob",
                () -> g.cond(g.op("Less", x, x), () -> List.of(g.op("Frob", x)), () -> List.of(x)));
        long size = g.size();
        List<Output> grown = g.whileLoop(List.of(x), v -> g.op("Less", v.get(0), number(100)), v -> g.switchCase(
                g.scalar(DataType.INT32, 1), List.of(() -> v, () -> List.of(g.op("Mul", v.get(0), x)))));
        assertArrayEquals(new float[] {243}, floats(grown.get(0).value()));
        g.rewind(size);
        assertEquals(size, g.size());
    }

    @Test
    void aModelIsTrainedAndSaved() throws IOException {
        Output x = g.placeholder("x", FLOAT32);
        Output w = g.variableScope(
                "line", false, Initialiser.fill(1), () -> g.variable("w", FLOAT32, new long[0], null, true));
        Output y = g.op("Mul", w, x).rename("y");
        Output loss = g.op("SquaredDifference", y, number(6));
        List<Output> slope = g.gradients(List.of(loss), List.of(w));
        Output rate = g.exponentialDecay(number(0.125), g.globalStep(), 1, 0.5, false);
        Optimiser descent = new Optimiser(Optimiser.Method.GRADIENT_DESCENT, rate).counting(g.globalStep());
        Output clipped = descent.apply(g.clip(Clip.VALUE, 4, slope), List.of(w));
        Output whole = descent.minimise(loss);
        state.initialiseMissing();
        assertEquals(-16, result(state.plan().feed(x).fetch(slope.get(0)).target(clipped), 2));
        assertEquals(2.25f, result(state.plan().feed(x).fetch(w).target(whole), 2));
        assertEquals(List.of(w), g.collection("trainable_variables"));

        g.defineSignature("serving_default", Map.of("in", x), Map.of("out", y));
        state.saveModel(folder.resolve("model"));
        state.exportFile(folder.resolve("frozen.pb"), CApi.GS_EXPORT_FROZEN, "y");
        byte[] frozen = state.exportBytes(CApi.GS_EXPORT_FROZEN, "y");
        assertArrayEquals(Files.readAllBytes(folder.resolve("frozen.pb")), frozen);
        state.initialise(List.of(w));
        state.importFile("saved", folder.resolve("model"));
        state.importBytes("frozen", frozen);
        assertEquals(4, result(state.plan().feed(x).fetch(y), 4));
        assertEquals(9, result(state.plan().feed("frozen/x").fetch("frozen/y"), 4));
        assertEquals(9, result(state.plan().useSignature("saved/serving_default").feed("in").fetch("out"), 4));
    }

    @Test
    void aPlanIsProfiledAndDrawn() throws IOException {
        Output x = g.placeholder("x", FLOAT32, 2);
        Plan plan = state.plan().feed(x).fetch(g.op("Tanh", x).rename("y")).profiled(true);
        plan.run(vector(0, 1));
        plan.run(vector(0, 1));
        Profile profile = plan.profile();
        assertTrue(profile.entries.stream().anyMatch(it -> it.nodes.equals(List.of("y")) && it.calls == 2));
        assertTrue(profile.toString().contains("Tanh"));
        assertTrue(plan.picture(1).text(Picture.Format.DOT).contains("Tanh"));
        assertTrue(plan.pictureOfRun(vector(0, 1)).text(Picture.Format.DOT).contains("0.76"));
        Picture picture = g.picture("y").cut(1);
        picture.write(Picture.Format.GRAPHML, folder.resolve("y.graphml"));
        assertEquals(Files.readString(folder.resolve("y.graphml")), picture.text(Picture.Format.GRAPHML));
    }

    @Test
    void scopesAndVariablesAreListed() {
        Arg total = Arg.of(-1, 2);
        assertEquals(List.of(), state.variableNames());
        state.put(total, Tensor.scalar(5));
        state.setName(total, "total");
        assertEquals(List.of(state.nameOf(total)), state.variableNames());
        assertEquals(List.of(total), state.entries());
        assertEquals(4, state.variableBytes());
        Scope scope = state.newScope(7);
        scope.returns(11, scope.op(10, "Add", Arg.variable(0), total));
        assertArrayEquals(new int[] {7}, state.scopes());
        assertArrayEquals(new int[] {10, 11}, scope.nodes());
        assertEquals("return", scope.opOf(11));
    }

    @Test
    void layersAreWired() {
        Repository layers = new Repository()
                .add(Layer.of("add", "combiner", new long[] {1, 1}, new long[] {1, 1}))
                .add(Layer.of("gain", "window", ONE, ONE).sharing("gain.window", new Parameter("two", vector(2))));
        Layer sum = layers.wire("sum", ONE, ONE, false,
                new Connection("<input>[1]", "add[1]", 0),
                new Connection("add[2]", "add[2]", 1),
                new Connection("add[1]", "gain[1]", 0),
                new Connection("gain[1]", "<output>[1]", 0));
        assertEquals(layers.layers(), sum.sublayers());
        assertEquals(List.of("two"), sum.parameters());
        assertEquals("a.sum", sum.prefixed("a").name());
        g.addNetwork("back", sum.reversed(), new Attrs());
        Plan plan = state.plan().feed("back/input1").fetch("back/output1");
        assertArrayEquals(new float[] {12, 10, 6}, floats(plan.run(Tensor.of(new float[] {1, 2, 3}, 3, 1, 1))[0]));
    }
}
