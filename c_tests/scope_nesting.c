/* Scopes inside scopes, and what they read of their conditions and of the scopes around them. */
#include "scope.h"

static gs_view out[4];

static void a_body_reads_its_condition(void) {
    /* while 2x < limit: x = 2x */
    SCOPE(1);
    OP(1, 1, "Add", {0, 0}, {0, 0});
    OP(1, 2, "Less", {1, 0}, {0, 1});
    SCOPE(2);
    RETURN(2, 3, {1, 0});
    OK(gs_plan_run(while_plan(1, 2), VIEWS(FLOAT(3), FLOAT(100)), out, 1));
    CHECK_FLOATS(out[0], 96);
    SCOPE(3);
    OP(3, 4, "Neg", {1, 0});
    gs_plan plan = if_plan(1, 2, 3);
    OK(gs_plan_run(plan, VIEWS(FLOAT(3), FLOAT(100)), out, 1));
    CHECK_FLOATS(out[0], 6);
    OK(gs_plan_run(plan, VIEWS(FLOAT(3), FLOAT(1)), out, 1));
    CHECK_FLOATS(out[0], -6);
}

static void a_condition_with_effects_runs_once_a_test(void) {
    /* while (count += 1) < limit: total += count */
    put(-1, FLOAT(0));
    put(-2, FLOAT(1));
    SCOPE(1);
    OP(1, 1, "AssignAdd", {-1, 0}, {-2, 0});
    OP(1, 2, "Less", {1, 0}, {0, 1});
    SCOPE(2);
    OP(2, 3, "Add", {0, 0}, {1, 0});
    RETURN(2, 4, {3, 0});
    gs_plan plan = while_plan(1, 2);
    OK(gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(5)), out, 1));
    CHECK_FLOATS(out[0], 1 + 2 + 3 + 4);
    CHECK_FLOATS(entry(-1, 0), 5);
    OK(gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(5)), out, 1));
    CHECK_FLOATS(out[0], 0);
    CHECK_FLOATS(entry(-1, 0), 6);
    OK(gs_plan_run(if_plan(1, 2, 2), VIEWS(FLOAT(0), FLOAT(5)), out, 1));
    CHECK_FLOATS(out[0], 7);
    CHECK_FLOATS(entry(-1, 0), 7);
}

static void a_body_sees_the_number_that_its_condition_drew(void) {
    /* while (r = random) < 0.99: largest = max(largest, r), which stays below 0.99 only if r is not drawn again */
    gs_attrs attrs;
    OK(gs_attrs_create(&attrs));
    OK(gs_attrs_set_type(attrs, "dtype", GS_FLOAT32));
    OK(gs_attrs_set_int(attrs, "seed", 7));
    put(-1, view_of(NULL, SHAPE(0), GS_INT32));
    SCOPE(1);
    OK(gs_scope_attach_op(state, 1, 1, "RandomUniform", ARGS({-1, 0}), attrs));
    OK(gs_attrs_destroy(attrs));
    OP(1, 2, "Less", {1, 0}, {0, 1});
    SCOPE(2);
    OP(2, 3, "Maximum", {0, 0}, {1, 0});
    RETURN(2, 4, {3, 0});
    gs_plan plan = while_plan(1, 2);
    float largest = 0;
    for (int run = 0; run < 20; run++) {
        OK(gs_plan_run(plan, VIEWS(FLOAT(largest), FLOAT(0.99f)), out, 1));
        largest = *(const float *)out[0].data;
    }
    CHECK(largest > 0.9f && largest < 0.99f);
}

static void loops_and_branches_nest(void) {
    /* The steps that 3n + 1 takes to reach 1: a branch inside a loop, reading a node of the loop's body. */
    put(-1, INT(1));
    put(-2, INT(2));
    put(-3, INT(3));
    SCOPE(1);
    OP(1, 10, "NotEqual", {0, 0}, {-1, 0});
    SCOPE(3);
    OP(3, 30, "FloorMod", {0, 0}, {-2, 0});
    SCOPE(4);
    OP(4, 40, "Add", {20, 0}, {-1, 0});
    SCOPE(5);
    OP(5, 50, "FloorDiv", {0, 0}, {-2, 0});
    SCOPE(2);
    OP(2, 20, "Mul", {0, 0}, {-3, 0});
    OK(gs_scope_attach_if(state, 2, 21, 3, 4, 5, ARGS({0, 0})));
    OP(2, 22, "Add", {0, 1}, {-1, 0});
    RETURN(2, 23, {21, 0}, {22, 0});
    OK(gs_plan_run(while_plan(1, 2), VIEWS(INT(27), INT(0)), out, 2));
    CHECK(*(const int32_t *)out[1].data == 111);

    /* Their total for 1 to 9: that loop inside another. */
    SCOPE(6);
    OP(6, 60, "Identity", {0, 0});
    SCOPE(7);
    OK(gs_scope_attach_while(state, 7, 70, 1, 2, ARGS({60, 0}, {0, 1})));
    OP(7, 71, "Sub", {0, 0}, {-1, 0});
    RETURN(7, 72, {71, 0}, {70, 1});
    OK(gs_plan_run(while_plan(6, 7), VIEWS(INT(9), INT(0)), out, 2));
    CHECK(*(const int32_t *)out[1].data == 0 + 1 + 7 + 2 + 5 + 8 + 16 + 3 + 19);
}

static void a_scope_cannot_reach_itself(void) {
    counting_scopes();
    SCOPE(3);
    SCOPE(4);
    OK(gs_scope_attach_scope(state, 3, 30, 4, ARGS({0, 0})));
    OK(gs_scope_attach_while(state, 4, 40, 1, 3, ARGS({0, 0}, {0, 0})));
    FAILS(gs_plan_run(once_plan(3), VIEWS(X), out, 1), GS_ERROR_GRAPH, "scope 3 reaches itself");
    FAILS(gs_scope_attach_if(state, 3, 31, 1, 2, 9, NULL, 0), GS_ERROR_NOT_FOUND, "scope 9");
}

static void nesting_has_a_limit(void) {
    SCOPE(0);
    OP(0, 1000, "Identity", {0, 0});
    SCOPE(1);
    OP(1, 1, "Neg", {0, 0});
    for (int32_t scope = 2; scope <= 32; scope++) {
        SCOPE(scope);
        OK(gs_scope_attach_if(state, scope, scope, 0, scope - 1, 0, ARGS({0, 0})));
    }
    OK(gs_plan_run(once_plan(31), VIEWS(FLOAT(2)), out, 1));
    CHECK_FLOATS(out[0], -2);
    FAILS(gs_plan_run(once_plan(32), VIEWS(FLOAT(2)), out, 1), GS_ERROR_LIMIT, "limit of 31");
}

int main(void) {
    RUN(a_body_reads_its_condition, a_condition_with_effects_runs_once_a_test,
        a_body_sees_the_number_that_its_condition_drew, loops_and_branches_nest, a_scope_cannot_reach_itself,
        nesting_has_a_limit);
    return 0;
}
