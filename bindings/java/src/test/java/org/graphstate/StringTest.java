package org.graphstate;

import static org.graphstate.Fixtures.assertFails;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import org.graphstate.c.CApi;
import org.junit.jupiter.api.Test;

class StringTest {
    @Test
    void stringsAreFedFetchedAndKeptInVariables() {
        try (State state = new State()) {
            state.newScope(1).op(1, "Add", Arg.variable(0), Arg.variable(1));
            Plan plan = state.planScope(state.scope(1));
            Tensor joined = plan.run(1, Tensor.of(new String[] {"größer", ""}, 2, 1), Tensor.scalar("\0!"))[0];
            assertArrayEquals(new long[] {2, 1}, joined.shape());
            state.put("kept", joined);
            assertArrayEquals(new String[] {"größer\0!", "\0!"}, state.get("kept").strings());

            byte[][] notText = {{-1, 0}};
            assertArrayEquals(notText, plan.run(1, Tensor.of(notText), Tensor.zeros(DataType.STRING))[0].byteStrings());
            assertFails(CApi.GS_ERROR_DTYPE, "byteStrings", joined::bytes);
            assertFails(CApi.GS_ERROR_DTYPE, "use run", () -> plan.bind(new Tensor[] {joined, joined}, joined));
            assertFails(CApi.GS_ERROR_INVALID_ARGUMENT, "string 1 is null", () -> Tensor.of(new String[] {"a", null}));
            assertFails(CApi.GS_ERROR_SHAPE, "do not fill", () -> Tensor.of(new String[] {"a"}, 2));
        }
    }

    @Test
    void aModelTravelsWithItsVocabulary() {
        try (State state = new State()) {
            state.importResource("formats/tables");
            Plan plan = state.plan().useSignature("look_up").feed("words").fetch("lines");
            assertEquals(2, plan.run(Tensor.of(new String[] {"blue"}))[0].longs().get());
        }
    }
}
