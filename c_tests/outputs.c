/* Who owns a run's outputs: the plan, which lends them, or the caller. */
#include "scope.h"

/* (a, b) <- (b, a + b) */
static gs_plan fibonacci_step(void) {
    SCOPE(1);
    OP(1, 1, "Add", {0, 0}, {0, 1});
    RETURN(1, 2, {0, 1}, {1, 0});
    return once_plan(1);
}

static void lent_outputs_can_be_the_next_inputs(void) {
    gs_plan plan = fibonacci_step();
    gs_view pair[] = {FLOATS(SHAPE(2), 0, 2), FLOATS(SHAPE(2), 1, 1)};
    for (int step = 0; step < 10; step++) {
        OK(gs_plan_run(plan, pair, 2, pair, 2));
        /* An edit makes the next run compile anew, while its inputs still lie in the old program's memory. */
        if (step == 4) SCOPE(2);
    }
    CHECK_FLOATS(pair[0], 55, 123);
    CHECK_FLOATS(pair[1], 89, 199);
}

static void lent_outputs_can_grow(void) {
    gs_view list = FLOATS(SHAPE(1), 7);
    put(-1, INT(0));
    SCOPE(1);
    OP(1, 1, "ConcatV2", {0, 0}, {0, 0}, {-1, 0});
    gs_plan plan = once_plan(1);
    for (int step = 0; step < 12; step++) OK(gs_plan_run(plan, &list, 1, &list, 1));
    CHECK(list.shape[0] == 4096);
    for (int i = 0; i < 4096; i++) CHECK(((const float *)list.data)[i] == 7);
}

static void lent_outputs_do_not_point_at_the_inputs(void) {
    float b = 2;
    gs_view out[2];
    OK(gs_plan_run(fibonacci_step(), VIEWS(FLOAT(1), view_of(&b, NULL, 0, GS_FLOAT32)), out, 2));
    b = -1;
    OK(gs_plan_run(once_plan(1), VIEWS(FLOAT(5), FLOAT(6)), NULL, 0));
    CHECK_FLOATS(out[0], 2);
    CHECK_FLOATS(out[1], 3);
}

static void runs_can_fill_the_callers_buffers(void) {
    float a = 0, b = 1;
    gs_plan plan = fibonacci_step();
    gs_view pair[] = {view_of(&a, NULL, 0, GS_FLOAT32), view_of(&b, NULL, 0, GS_FLOAT32)};
    for (int step = 0; step < 10; step++) OK(gs_plan_run_into(plan, pair, 2, pair, 2));
    CHECK(a == 55 && b == 89);
    FAILS(gs_plan_run_into(plan, pair, 2, VIEWS(pair[0], view_of(&b, SHAPE(1), GS_FLOAT32))), GS_ERROR_SHAPE,
          "output 1");
    FAILS(gs_plan_run_into(plan, pair, 2, VIEWS(pair[0], view_of(&b, NULL, 0, GS_INT32))), GS_ERROR_DTYPE, "output 1");
    CHECK(a == 55 && b == 89);
}

static void a_buffer_that_does_not_fit_leaves_the_variables_alone(void) {
    float total = 0;
    put(-1, FLOAT(10));
    SCOPE(1);
    OP(1, 1, "AssignAdd", {-1, 0}, {0, 0});
    gs_plan plan = once_plan(1);
    FAILS(gs_plan_run_into(plan, VIEWS(FLOAT(1)), VIEWS(view_of(&total, SHAPE(1), GS_FLOAT32))), GS_ERROR_SHAPE,
          "output 0");
    OK(gs_variable_copy(state, -1, 0, &total, sizeof total));
    CHECK(total == 10);
    OK(gs_plan_run_into(plan, VIEWS(FLOAT(1)), VIEWS(view_of(&total, NULL, 0, GS_FLOAT32))));
    OK(gs_variable_copy(state, -1, 0, &total, sizeof total));
    CHECK(total == 11);
}

int main(void) {
    RUN(lent_outputs_can_be_the_next_inputs, lent_outputs_can_grow, lent_outputs_do_not_point_at_the_inputs,
        runs_can_fill_the_callers_buffers, a_buffer_that_does_not_fit_leaves_the_variables_alone);
    return 0;
}
