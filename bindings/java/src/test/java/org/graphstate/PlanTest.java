package org.graphstate;

import static org.graphstate.Fixtures.assertFails;
import static org.graphstate.Fixtures.floats;
import static org.graphstate.Fixtures.square;
import static org.graphstate.Fixtures.vector;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.graphstate.c.CApi;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

class PlanTest {
    private static final Arg X = Arg.variable(0);
    private static final Arg Y = Arg.variable(1);

    private final State state = new State();

    @AfterEach
    void close() {
        state.close();
    }

    @Test
    void outputsOutliveLaterRunsAndTheState() {
        Plan plan = square(state);
        Tensor first = plan.run(vector(2, 3))[0];
        plan.run(vector(4, 5));
        state.close();
        assertArrayEquals(new float[] {4, 9}, floats(first));
        assertFails(CApi.GS_ERROR_INVALID_ID, "closed", () -> plan.run(first));
        assertFails(CApi.GS_ERROR_INVALID_ID, "", state::plan);
    }

    @Test
    void limitsAndBudgetsBindRuns() {
        Plan plan = square(state);
        state.setLimit(CApi.GS_LIMIT_MEMORY, 1000);
        assertFails(CApi.GS_ERROR_LIMIT, "1000 bytes of memory", () -> plan.run(vector(new float[1000])));
        assertFails(CApi.GS_ERROR_INVALID_ARGUMENT, "trips", () -> plan.budget(-1, 0));
        assertArrayEquals(new float[] {4}, floats(plan.budget(5, 0).run(vector(2))[0]));
    }

    @Test
    void weightsMayBeStoredNarrow() {
        Plan plan = square(state);
        assertFails(CApi.GS_ERROR_INVALID_ARGUMENT, "not int32", () -> plan.weights(DataType.INT32));
        assertArrayEquals(new float[] {4}, floats(plan.weights(DataType.BFLOAT16).run(vector(2))[0]));
    }

    @Test
    void aBoundOutputMayBeTheInputAndMustFit() {
        Plan plan = square(state);
        Tensor x = Tensor.of(new float[] {2, 3}, 1, 2);
        Plan.Call call = plan.bind(new Tensor[] {x}, x);
        call.run();
        call.run();
        assertArrayEquals(new float[] {16, 81}, floats(x));
        assertFails(CApi.GS_ERROR_SHAPE, "output 0", plan.bind(new Tensor[] {x}, vector(0))::run);
    }

    @Test
    void shapesMayDependOnTheData() {
        Scope scope = state.newScope(1);
        scope.returns(2, scope.op(1, "Where", X));
        Plan plan = state.planScope(scope);
        Tensor found = plan.run(vector(0, 7, 0, 7))[0];
        assertEquals("INT64[2, 1]", found.toString());
        assertEquals(3, found.longs().get(1));
        assertEquals("INT64[0, 1]", plan.run(vector(0, 0))[0].toString());
    }

    @Test
    void branchesReadAttributesAndExternalVariables() {
        Arg offset = Arg.of(-1, 0);
        state.put(offset, Tensor.scalar(100));
        Scope cond = state.newScope(1);
        cond.op(1, "Less", X, Y);
        Scope then = state.newScope(2);
        try (Attrs attrs = new Attrs().set("DstT", DataType.FLOAT32)) {
            then.op(2, "Cast", attrs, offset);
        }
        Scope otherwise = state.newScope(3);
        otherwise.op(3, "Neg", X);
        Plan plan = state.planIf(cond, then, otherwise);
        assertEquals(100, plan.run(1, Tensor.scalar(1f), Tensor.scalar(2f))[0].floats().get());
        assertEquals(-3, plan.run(1, Tensor.scalar(3f), Tensor.scalar(2f))[0].floats().get());
        assertEquals(100, state.get(offset).ints().get());
        state.drop(offset);
        assertFalse(state.has(offset));
    }

    @Test
    void loopsNest() {
        Scope cond = state.newScope(1);
        cond.op(1, "Less", X, Y);
        Scope body = state.newScope(2);
        body.returns(4, body.op(2, "Add", X, X));
        Scope outer = state.newScope(3);
        outer.returns(6, outer.whileLoop(5, cond, body, X, Y));
        assertEquals(128, state.planScope(outer).run(Tensor.scalar(1L), Tensor.scalar(100L))[0].longs().get());
        try (State fork = state.fork()) {
            assertFails(CApi.GS_ERROR_INVALID_ARGUMENT, "another state", () -> fork.planScope(outer));
            assertEquals(4, fork.planScope(fork.scope(3)).run(Tensor.scalar(1), Tensor.scalar(3))[0].ints().get());
        }
    }

    @Test
    void closingTheStateEndsARunInAnotherThread() throws Exception {
        Scope cond = state.newScope(1);
        cond.op(1, "Less", X, Y);
        Scope body = state.newScope(2);
        body.returns(3, body.op(2, "Cos", X));
        Plan endless = state.planWhile(cond, body);
        CompletableFuture<Integer> first = startRun(endless);
        CompletableFuture<Integer> second = startRun(endless);
        assertEquals(CApi.GS_ERROR_BUSY, CompletableFuture.anyOf(first, second).get(60, TimeUnit.SECONDS));
        state.close();
        assertTrue(first.get() == CApi.GS_ERROR_CANCELLED || second.get() == CApi.GS_ERROR_CANCELLED);
    }

    @Test
    void errorsNameTheirCause() {
        Plan plan = square(state);
        String name = "gr\u00f6\u00dfe\ud83d\ude00";
        assertFails(CApi.GS_ERROR_NOT_FOUND, name, () -> plan.fetch(name));
        assertFails(CApi.GS_ERROR_INVALID_ARGUMENT, "NUL", () -> plan.fetch("y\0z"));
        assertFails(CApi.GS_ERROR_SHAPE, "3 values", () -> Tensor.of(new int[3], 2, 2));
        assertFails(CApi.GS_ERROR_SHAPE, "negative", () -> Tensor.zeros(DataType.BOOL, -1));
        assertFails(CApi.GS_ERROR_LIMIT, "2 GiB", () -> Tensor.zeros(DataType.BOOL, 1L << 32, 1L << 32));
        assertFails(CApi.GS_ERROR_DTYPE, "FLOAT32", () -> vector(1).ints());
        assertArrayEquals(new float[] {9}, floats(plan.run(vector(3))[0]));
    }

    /** Gives the status that the run ends with. */
    private static CompletableFuture<Integer> startRun(Plan plan) {
        return CompletableFuture.supplyAsync(() -> {
            try {
                plan.run(Tensor.scalar(0f), Tensor.scalar(2f));
                return CApi.GS_OK;
            } catch (GraphStateException error) {
                return error.status();
            }
        }, task -> new Thread(task).start());
    }
}
