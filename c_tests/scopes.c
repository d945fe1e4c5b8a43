/* Registering, listing and forgetting scopes, and running them as loops and branches. */
#include "scope.h"

static gs_view out[4];

/* Scope 22 compares the sum of (0,0) with (0,1). */
static void sum_condition(const char *comparison) {
    SCOPE(22);
    OK(gs_scope_attach_numbered(state, 22, 1, 6, 0, ARGS({0, 0}), 0));
    OP(22, 2, comparison, {1, 0}, {0, 1});
}

static void states_have_ids(void) {
    int64_t id;
    OK(gs_state_id(state, &id));
    CHECK(id == state);
    OK(gs_state_create_with_id(117));
    OK(gs_state_id(117, &id));
    CHECK(id == 117);
    FAILS(gs_state_create_with_id(117), GS_ERROR_ALREADY_EXISTS, "117");
    FAILS(gs_state_create_with_id(state), GS_ERROR_ALREADY_EXISTS, "taken");
    FAILS(gs_state_create_with_id(0), GS_ERROR_INVALID_ARGUMENT, "positive");
    OK(gs_state_destroy(117));
    FAILS(gs_state_id(117, &id), GS_ERROR_INVALID_ID, "destroyed");
    OK(gs_state_create_with_id(117));
    OK(gs_state_destroy(117));
}

static void scopes_are_listed_and_forgotten(void) {
    int32_t has, ids[3];
    int64_t size;
    char op[8];
    OK(gs_scope_has(state, -5, &has));
    CHECK(!has);
    SCOPE(7);
    SCOPE(-5);
    OK(gs_scope_has(state, -5, &has));
    OK(gs_scope_size(state, -5, &size));
    CHECK(has && size == 0);
    OK(gs_scope_attach_op(state, -5, 9, "add", NULL, 0, 0));
    OP(-5, 4, "Neg", {9, 0});
    RETURN(-5, 6, {4, 0});

    FAILS(gs_scope_register(state, -5), GS_ERROR_ALREADY_EXISTS, "scope -5");
    FAILS(gs_scope_attach_op(state, 8, 1, "Neg", NULL, 0, 0), GS_ERROR_NOT_FOUND, "scope 8");
    FAILS(gs_scope_attach_op(state, 7, 1, "Frob", NULL, 0, 0), GS_ERROR_UNSUPPORTED, "Frob");
    FAILS(gs_scope_attach_op(state, 7, 4, "Neg", NULL, 0, 0), GS_ERROR_ALREADY_EXISTS, "4 is in use, in scope -5");
    FAILS(gs_scope_attach_op(state, -5, 1, "Neg", NULL, 0, 0), GS_ERROR_GRAPH, "must be its last");
    FAILS(gs_scope_define_return(state, -5, 1, NULL, 0), GS_ERROR_GRAPH, "has its return");

    OK(gs_scope_size(state, -5, &size));
    CHECK(size == 3);
    OK(gs_scope_nodes(state, -5, ids, 3, &size));
    CHECK(size == 3 && ids[0] == 9 && ids[1] == 4 && ids[2] == 6);
    OK(gs_scope_list(state, ids, 3, &size));
    CHECK(size == 2 && ids[0] == -5 && ids[1] == 7);
    OK(gs_scope_node_op(state, 6, op, sizeof op, &size));
    CHECK(strcmp(op, "return") == 0 && size == 6);

    OK(gs_scope_forget(state, -5));
    FAILS(gs_scope_forget(state, -5), GS_ERROR_NOT_FOUND, "scope -5");
    FAILS(gs_scope_size(state, -5, &size), GS_ERROR_NOT_FOUND, "scope -5");
    OP(7, 4, "Neg", {0, 0});
}

static void known_while(void) {
    float x[] = {1, 2, 3, 4}, result[4] = {0};
    gs_view in[] = {view_of(x, SHAPE(2, 2), GS_FLOAT32), FLOAT(11), FLOAT(2)};
    sum_condition("lt_scalar");
    SCOPE(33);
    OP(33, 3, "add", {0, 0}, {0, 2});
    OP(33, 4, "add", {3, 0}, {0, 2});
    RETURN(33, 5, {4, 0}, {0, 1}, {0, 2});
    gs_plan plan = while_plan(22, 33);
    OK(gs_plan_run(plan, in, 3, out, 3));
    CHECK_FLOATS(out[0], 5, 6, 7, 8);
    CHECK(out[0].rank == 2 && out[0].shape[0] == 2);
    CHECK_FLOATS(out[1], 11);
    CHECK_FLOATS(out[2], 2);
    CHECK_FLOATS(in[0], 1, 2, 3, 4);
    CHECK_FLOATS(entry(0, 0), 5, 6, 7, 8);
    CHECK_FLOATS(entry(0, 2), 2);

    OK(gs_plan_run(plan, VIEWS(X, FLOAT(10), FLOAT(2)), out, 1));
    CHECK_FLOATS(out[0], 1, 2, 3, 4);

    gs_view into = view_of(result, SHAPE(2, 2), GS_FLOAT32);
    for (int call = 0; call < 2; call++) {
        memset(result, 0, sizeof result);
        OK(gs_scope_execute(state, GS_LOGIC_WHILE, LIST(int32_t, 22, 33), in, 3, &into, 1));
        CHECK_FLOATS(into, 5, 6, 7, 8);
    }
}

static void known_if(const char *comparison, gs_view want) {
    float result[4] = {0};
    gs_view into = view_of(result, SHAPE(2, 2), GS_FLOAT32);
    sum_condition(comparison);
    SCOPE(33);
    OP(33, 3, "add", {0, 0}, {0, 1});
    SCOPE(44);
    OP(44, 4, "subtract", {0, 0}, {0, 1});
    OK(gs_plan_run(if_plan(22, 33, 44), VIEWS(X, FLOAT(5)), out, 2));
    check_floats(out[0], want.data, 4, __FILE__, __LINE__);
    CHECK_FLOATS(out[1], 5);
    OK(gs_scope_execute(state, GS_LOGIC_IF, LIST(int32_t, 22, 44, 33), VIEWS(X, FLOAT(5)), &into, 1));
    check_floats(into, want.data, 4, __FILE__, __LINE__);
}

static void known_if_less(void) { known_if("lt_scalar", FLOATS(SHAPE(4), -4, -3, -2, -1)); }

static void known_if_greater(void) { known_if("gt_scalar", FLOATS(SHAPE(4), 6, 7, 8, 9)); }

static void the_one_entry_checks_its_scopes(void) {
    counting_scopes();
    OK(gs_scope_execute(state, GS_LOGIC_SCOPE, LIST(int32_t, 1, 2), NULL, 0, NULL, 0));
    FAILS(gs_scope_execute(state, GS_LOGIC_SCOPE, LIST(int32_t, 1, 3), NULL, 0, NULL, 0), GS_ERROR_NOT_FOUND,
          "scope 3");
    FAILS(gs_scope_execute(state, GS_LOGIC_IF, LIST(int32_t, 1, 2), NULL, 0, NULL, 0), GS_ERROR_INVALID_ARGUMENT,
          "3 scopes");
    FAILS(gs_scope_execute(state, 30, LIST(int32_t, 1, 2), NULL, 0, NULL, 0), GS_ERROR_UNSUPPORTED, "30");
    /* More loops than the state keeps plans for. */
    for (int32_t body = 10; body < 30; body++) {
        SCOPE(body);
        OK(gs_scope_attach_scope(state, body, body, 2, ARGS({0, 0}, {0, 1}, {0, 2})));
        RETURN(body, 100 + body, {body, 0});
        gs_view in[] = {FLOAT(0), FLOAT(1), FLOAT((float)body)};
        OK(gs_scope_execute(state, GS_LOGIC_WHILE, LIST(int32_t, 1, body), in, 3, NULL, 0));
        CHECK_FLOATS(entry(0, 0), (float)body);
    }
}

static void a_return_assigns_all_at_once(void) {
    SCOPE(1);
    RETURN(1, 1, {0, 1}, {0, 0});
    OK(gs_plan_run(once_plan(1), VIEWS(FLOAT(1), X, FLOAT(3)), out, 3));
    CHECK_FLOATS(out[0], 1, 2, 3, 4);
    CHECK_FLOATS(out[1], 1);
    CHECK_FLOATS(out[2], 3);

    /* (a, b, n) <- (b, a + b, n - 1), while n is not zero. */
    put(-1, FLOAT(1));
    SCOPE(2);
    OP(2, 2, "Identity", {0, 2});
    SCOPE(3);
    OP(3, 3, "Add", {0, 0}, {0, 1});
    OP(3, 4, "Sub", {0, 2}, {-1, 0});
    RETURN(3, 5, {0, 1}, {3, 0}, {4, 0});
    OK(gs_plan_run(while_plan(2, 3), VIEWS(FLOAT(0), FLOAT(1), FLOAT(10)), out, 2));
    CHECK_FLOATS(out[0], 55);
    CHECK_FLOATS(out[1], 89);
}

static void a_variable_changes_shape_but_not_dtype(void) {
    gs_attrs to_int;
    put(-1, INT(0));
    sum_condition("Less");
    SCOPE(1);
    OP(1, 3, "ConcatV2", {0, 0}, {0, 0}, {-1, 0});
    RETURN(1, 4, {3, 0});
    OK(gs_plan_run(while_plan(22, 1), VIEWS(FLOATS(SHAPE(2), 1, 2), FLOAT(10)), out, 1));
    CHECK_FLOATS(out[0], 1, 2, 1, 2, 1, 2, 1, 2);
    CHECK(entry(0, 0).shape[0] == 8);

    OK(gs_attrs_create(&to_int));
    OK(gs_attrs_set_type(to_int, "DstT", GS_INT32));
    SCOPE(2);
    OK(gs_scope_attach_op(state, 2, 5, "Cast", ARGS({0, 0}), to_int));
    OK(gs_attrs_destroy(to_int));
    RETURN(2, 6, {5, 0});
    FAILS(gs_plan_run(while_plan(22, 2), VIEWS(X, FLOAT(11)), out, 1), GS_ERROR_DTYPE, "scope 2");
}

static void only_the_chosen_branch_runs(void) {
    const char *messages[] = {"3 of scope 3", "4 of scope 4", "5 of scope 5", "6 of scope 6"};
    const gs_status statuses[] = {GS_ERROR_SHAPE, GS_ERROR_INVALID_ARGUMENT, GS_ERROR_UNINITIALISED, GS_ERROR_FAILED};
    SCOPE(1);
    OP(1, 1, "Identity", {0, 1});
    SCOPE(2);
    OP(2, 2, "Neg", {0, 0});
    SCOPE(3);
    OP(3, 3, "MatMul", {0, 0}, {0, 0});
    SCOPE(4);
    OK(gs_scope_attach_op(state, 4, 4, "Add", NULL, 0, 0));
    SCOPE(5);
    OP(5, 5, "Neg", {-1, 0});
    SCOPE(6);
    OP(6, 6, "Div", {0, 0}, {0, 1});
    for (int32_t wrong = 0; wrong < 4; wrong++) {
        gs_plan plan = if_plan(1, 2, 3 + wrong);
        OK(gs_plan_run(plan, VIEWS(INT(7), INT(-3)), out, 1));
        CHECK(*(const int32_t *)out[0].data == -7);
        gs_status status = gs_plan_run(plan, VIEWS(INT(7), INT(0)), out, 1);
        FAILS(status, statuses[wrong], wrong == 2 ? "\"(-1,0)\" is uninitialised" : messages[wrong]);
        CHECK(strstr(gs_last_error(), messages[wrong]));
    }
}

static void a_branch_yields_all_its_last_outputs(void) {
    gs_attrs two;
    OK(gs_attrs_create(&two));
    OK(gs_attrs_set_int(two, "num", 2));
    SCOPE(1);
    OK(gs_scope_attach_op(state, 1, 1, "Unpack", ARGS({0, 0}), two));
    OK(gs_attrs_destroy(two));
    OK(gs_plan_run(once_plan(1), VIEWS(X), out, 2));
    CHECK_FLOATS(out[0], 1, 2);
    CHECK_FLOATS(out[1], 3, 4);
}

static void a_predicate_has_one_element(void) {
    counting_scopes();
    gs_plan plan = while_plan(1, 2);
    OK(gs_plan_run(plan, VIEWS(FLOATS(SHAPE(1, 1), 0), FLOAT(3), FLOAT(2)), out, 1));
    CHECK_FLOATS(out[0], 4);
    FAILS(gs_plan_run(plan, VIEWS(X, FLOAT(3), FLOAT(2)), out, 1), GS_ERROR_SHAPE, "one element");
    SCOPE(3);
    FAILS(gs_plan_run(while_plan(3, 2), VIEWS(X, X, X), out, 1), GS_ERROR_INVALID_ARGUMENT, "scope 3");
}

static void a_plan_follows_edits(void) {
    gs_view in[] = {FLOAT(1), FLOAT(10), FLOAT(4)};
    counting_scopes();
    gs_plan plan = while_plan(1, 2);
    OK(gs_plan_run(plan, in, 3, out, 1));
    CHECK_FLOATS(out[0], 13);
    OK(gs_scope_forget(state, 2));
    FAILS(gs_plan_run(plan, in, 3, out, 1), GS_ERROR_NOT_FOUND, "no scope 2");
    SCOPE(2);
    OP(2, 2, "multiply", {0, 0}, {0, 2});
    RETURN(2, 3, {2, 0});
    OK(gs_plan_run(plan, in, 3, out, 1));
    CHECK_FLOATS(out[0], 16);
}

static void arguments_are_checked_by_the_run(void) {
    const gs_arg wrong[] = {{0, 1}, {77, 0}, {3, 0}, {2, 0}, {1, 1}};
    const char *causes[] = {"there are 1 variables", "no scope has a node 77", "earlier", "earlier", "earlier"};
    for (int i = 0; i < 5; i++) {
        SCOPE(1);
        OP(1, 1, "Neg", {0, 0});
        OK(gs_scope_attach_op(state, 1, 2, "Neg", &wrong[i], 1, 0));
        OP(1, 3, "Neg", {1, 0});
        FAILS(gs_plan_run(once_plan(1), VIEWS(X), out, 1), GS_ERROR_INVALID_ARGUMENT, causes[i]);
        CHECK(strstr(gs_last_error(), "2 of scope 1"));
        OK(gs_scope_forget(state, 1));
    }
    counting_scopes();
    SCOPE(3);
    OP(3, 4, "Neg", {2, 0});
    FAILS(gs_plan_run(once_plan(3), VIEWS(X), out, 1), GS_ERROR_GRAPH, "node 4 of scope 3 reads (2,0), but scope 2");
    SCOPE(4);
    RETURN(4, 5, {0, 0}, {0, 1}, {0, 1});
    FAILS(gs_plan_run(while_plan(1, 4), VIEWS(FLOAT(0), FLOAT(1)), out, 1), GS_ERROR_INVALID_ARGUMENT,
          "returns 3 values");
}

int main(void) {
    RUN(states_have_ids, scopes_are_listed_and_forgotten, known_while, known_if_less, known_if_greater,
        the_one_entry_checks_its_scopes, a_return_assigns_all_at_once, a_variable_changes_shape_but_not_dtype,
        only_the_chosen_branch_runs, a_branch_yields_all_its_last_outputs, a_predicate_has_one_element,
        a_plan_follows_edits, arguments_are_checked_by_the_run);
    return 0;
}
