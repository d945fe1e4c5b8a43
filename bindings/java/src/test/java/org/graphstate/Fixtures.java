package org.graphstate;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.function.Executable;

final class Fixtures {
    /** y = x * x. */
    static final byte[] SQUARE = ("node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"
            + "node { name: 'y' op: 'Square' input: 'x' }").getBytes(UTF_8);

    private Fixtures() {}

    static Plan square(State state) {
        state.importModel(ModelFiles.fromGraphDef(SQUARE));
        return state.plan().feed("x").fetch("y");
    }

    static Tensor vector(float... values) {
        return Tensor.of(values);
    }

    static float[] floats(Tensor tensor) {
        float[] values = new float[tensor.size()];
        tensor.floats().get(values);
        return values;
    }

    static void assertFails(int status, String cause, Executable call) {
        GraphStateException error = assertThrows(GraphStateException.class, call);
        assertEquals(status, error.status(), error.getMessage());
        assertTrue(error.getMessage().contains(cause), error.getMessage());
    }
}
