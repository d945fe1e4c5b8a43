package org.graphstate;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.graphstate.Fixtures.assertFails;
import static org.graphstate.Fixtures.floats;
import static org.graphstate.Fixtures.vector;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.FloatBuffer;
import java.util.List;
import org.graphstate.c.CApi;
import org.junit.jupiter.api.Test;

class StreamTest {
    private static final String FLOATS = " op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } }";
    private static final byte[] GRAPH = (placeholder("x", -1) + placeholder("past", -1) + placeholder("total", 2)
            + "node { name: 'axis' op: 'Const' attr { key: 'dtype' value { type: DT_INT32 } }"
            + " attr { key: 'value' value { tensor { dtype: DT_INT32 int_val: 0 } } } }"
            + "node { name: 'present' op: 'ConcatV2' input: ['past', 'x', 'axis'] }"
            + "node { name: 'sum' op: 'AddV2' input: ['total', 'x'] }").getBytes(UTF_8);

    @Test
    void anOutputThatIsFedBackIsStreamState() {
        try (State state = new State()) {
            state.importModel(ModelFiles.fromGraphDef(GRAPH));
            assertEquals(List.of(), prepared(state.plan().feed("x").fetch("x")).streamState());
            Plan plan = prepared(state.plan().feed("x").fetch("sum").feedBack("sum", "total"));
            plan.run(vector(1, 2));
            plan.run(vector(1, 2));
            assertEquals(List.of("total:0"), plan.streamState());
            assertArrayEquals(new float[] {2, 4}, floats(plan.get("total:0")));
            assertArrayEquals(new float[] {11, 22}, floats(plan.put("total:0", vector(10, 20)).run(vector(1, 2))[0]));
            assertArrayEquals(new float[] {1, 2}, floats(plan.reset().run(vector(1, 2))[0]));
            assertFails(CApi.GS_ERROR_NOT_FOUND, "absent", () -> plan.get("absent"));
        }
    }

    @Test
    void aCacheGrowsToItsGreatestShape() {
        try (State state = new State()) {
            state.importModel(ModelFiles.fromGraphDef(GRAPH));
            Plan plan = state.plan().feed("x").fetch("present").feedBack("present", "past", vector(7));
            assertFalse(plan.prepareUpTo(vector(0, 0)).isAllocationFree);
            assertTrue(plan.greatestShape("past:0", 8).prepareUpTo(vector(0, 0)).isAllocationFree);
            plan.run(vector(1, 2));
            assertArrayEquals(new float[] {7, 1, 2, 3}, floats(plan.run(vector(3))[0]));
        }
    }

    @Test
    void aSequenceRunsInChunks() {
        try (State state = new State()) {
            state.importResource("models/amplifier.onnx");
            Plan plan = state.plan().feed("dry").fetch("wet");
            float[] whole = floats(plan.run(audio(0.1f, 0.2f, -0.1f, 0, 0.3f))[0]);
            assertTrue(plan.stream("dry", 2).prepareUpTo(audio(new float[4])).bytes > 0);
            Timing timing = plan.timing(0);
            assertEquals(2, timing.axis);
            assertArrayEquals(new long[] {1, 1, 2}, new long[] {timing.frames, timing.fed, timing.latency});
            FloatBuffer joined = FloatBuffer.allocate(whole.length);
            joined.put(plan.run(audio(0.1f))[0].floats());
            joined.put(plan.run(audio(0.2f, -0.1f, 0, 0.3f))[0].floats());
            joined.put(plan.finish()[0].floats());
            assertArrayEquals(whole, joined.array(), 1e-5f);
        }
    }

    private static String placeholder(String name, int size) {
        String shape = " attr { key: 'shape' value { shape { dim { size: " + size + " } } } }";
        return "node { name: '" + name + "'" + FLOATS + shape + " }";
    }

    private static Plan prepared(Plan plan) {
        assertTrue(plan.prepare(vector(0, 0)).isAllocationFree);
        return plan;
    }

    private static Tensor audio(float... samples) {
        return Tensor.of(samples, 1, 1, samples.length);
    }
}
