/* The variable space: by id, by name, as scopes assign to it, and what it holds after a run. */
#include "scope.h"

static gs_view out[4];

static void check_totals(int64_t want_entries, int64_t want_bytes) {
    int64_t entries, bytes;
    OK(gs_variable_totals(state, &entries, &bytes));
    CHECK(entries == want_entries && bytes == want_bytes);
}

static void entries_by_id(void) {
    float x[] = {1, 2, 3, 4};
    gs_view value = view_of(x, SHAPE(2, 2), GS_FLOAT32);
    gs_arg ids[2];
    int64_t length;
    check_totals(0, 0);
    OK(gs_variable_put(state, -1, 3, &value));
    put(-2, TENSOR(double, GS_FLOAT64, SHAPE(1), 0.5));
    x[0] = 9;
    CHECK_FLOATS(entry(-1, 3), 1, 2, 3, 4);
    CHECK(entry(-1, 3).rank == 2 && entry(-2, 0).dtype == GS_FLOAT64);
    CHECK(has_entry(-1, 3) && !has_entry(-1, 0));
    check_totals(2, 24);

    OK(gs_variable_list(state, NULL, 0, &length));
    CHECK(length == 2);
    FAILS(gs_variable_list(state, ids, 1, &length), GS_ERROR_INVALID_ARGUMENT, "2 are needed");
    OK(gs_variable_list(state, ids, 2, &length));
    CHECK(ids[0].id == -2 && ids[1].id == -1 && ids[1].index == 3);
    OK(gs_variable_list_named(state, NULL, 0, &length));
    CHECK(length == 0);

    FAILS(gs_variable_copy(state, -1, 3, x, 15), GS_ERROR_INVALID_ARGUMENT, "(-1,3) has 16 bytes");
    CHECK(x[0] == 9);
    OK(gs_variable_drop(state, -1, 3));
    FAILS(gs_variable_drop(state, -1, 3), GS_ERROR_NOT_FOUND, "(-1,3)");
    FAILS(gs_variable_copy(state, -1, 3, x, sizeof x), GS_ERROR_NOT_FOUND, "(-1,3)");
    check_totals(1, 8);
}

static void entries_by_name(void) {
    gs_view two = FLOAT(2);
    char text[16];
    float got;
    int32_t has, dtype;
    int64_t length, bytes;
    put(-1, FLOAT(1));
    OK(gs_variable_set_name(state, -1, 0, "rate"));
    OK(gs_variable_copy_named(state, "rate", &got, sizeof got));
    CHECK(got == 1);
    OK(gs_variable_put_named(state, "rate", &two));
    CHECK_FLOATS(entry(-1, 0), 2);
    OK(gs_variable_name(state, -1, 0, text, sizeof text, &length));
    CHECK(strcmp(text, "rate") == 0);
    FAILS(gs_variable_name(state, -1, 0, text, 4, &length), GS_ERROR_INVALID_ARGUMENT, "5 are needed");
    OK(gs_variable_info_named(state, "rate", &dtype, &bytes, NULL, 0, &length));
    CHECK(dtype == GS_FLOAT32 && bytes == 4 && length == 0);
    check_totals(1, 4);

    OK(gs_variable_put_named(state, "gain", &two));
    OK(gs_variable_list_named(state, text, sizeof text, &length));
    CHECK(length == 10 && memcmp(text, "gain\0rate\0", 11) == 0);
    put(-2, FLOAT(3));
    FAILS(gs_variable_set_name(state, -2, 0, "gain"), GS_ERROR_ALREADY_EXISTS, "both have values");
    FAILS(gs_variable_set_name(state, -3, 0, "rate"), GS_ERROR_ALREADY_EXISTS, "(-1,0)");
    FAILS(gs_variable_set_name(state, -1, 0, "other"), GS_ERROR_ALREADY_EXISTS, "rate");
    FAILS(gs_variable_set_name(state, 0, 0, "other"), GS_ERROR_INVALID_ARGUMENT, "external");
    FAILS(gs_variable_put_named(state, "", &two), GS_ERROR_INVALID_ARGUMENT, "empty");
    FAILS(gs_variable_drop_named(state, "Rate"), GS_ERROR_NOT_FOUND, "the names are \"gain\", \"rate\"");
    CHECK_FLOATS(entry(-2, 0), 3);

    OK(gs_variable_drop_named(state, "rate"));
    OK(gs_variable_has_named(state, "rate", &has));
    CHECK(!has && !has_entry(-1, 0));
}

static void names_reach_a_graphs_variables(void) {
    gs_view four = FLOAT(4);
    gs_plan read;
    OK(gs_import_file(state, scratch_file("total.pbtxt", "node { name: 'total' op: 'VariableV2'"
                                                         " attr { key: 'dtype' value { type: DT_FLOAT } }"
                                                         " attr { key: 'shape' value { shape {} } } }")));
    OK(gs_variable_put_named(state, "total", &four));
    OK(gs_variable_set_name(state, -1, 0, "total"));
    SCOPE(1);
    OP(1, 1, "AssignAdd", {-1, 0}, {0, 0});
    OK(gs_plan_run(once_plan(1), VIEWS(FLOAT(3)), NULL, 0));
    OK(gs_plan_create(state, &read));
    OK(gs_plan_fetch(read, "total"));
    OK(gs_plan_run(read, NULL, 0, out, 1));
    CHECK_FLOATS(out[0], 7);
}

static void reads_and_assignments_follow_the_node_order(void) {
    put(-1, FLOAT(1));
    SCOPE(1);
    OP(1, 1, "Identity", {-1, 0});
    OP(1, 2, "AssignAdd", {-1, 0}, {0, 0});
    OP(1, 3, "Mul", {-1, 0}, {-1, 0});
    OP(1, 4, "AssignVariableOp", {-1, 0}, {3, 0});
    OP(1, 5, "AssignSubVariableOp", {-1, 0}, {1, 0});
    OP(1, 6, "Assign", {-2, 0}, {-1, 0});
    RETURN(1, 7, {1, 0}, {2, 0}, {-1, 0});
    gs_plan plan = once_plan(1);
    OK(gs_plan_run(plan, VIEWS(FLOAT(2)), out, 3));
    CHECK_FLOATS(out[0], 1);
    CHECK_FLOATS(out[1], 3);
    CHECK_FLOATS(out[2], 8);
    OK(gs_plan_run(plan, VIEWS(FLOAT(2)), out, 3));
    CHECK_FLOATS(out[2], 92);
    CHECK_FLOATS(entry(-2, 0), 92);
}

static void a_loop_can_live_in_external_variables(void) {
    gs_state fork;
    float forked;
    put(-1, FLOAT(1));
    put(-2, FLOAT(10));
    SCOPE(1);
    OP(1, 1, "Less", {-1, 0}, {-2, 0});
    SCOPE(2);
    OP(2, 2, "AssignAdd", {-1, 0}, {-1, 0});
    OK(gs_state_fork(state, &fork));
    gs_plan plan = while_plan(1, 2);
    OK(gs_plan_run(plan, NULL, 0, NULL, 0));
    CHECK_FLOATS(entry(-1, 0), 16);
    put(-2, FLOAT(100));
    OK(gs_plan_run(plan, VIEWS(FLOAT(5)), out, 1));
    CHECK_FLOATS(entry(-1, 0), 128);
    CHECK_FLOATS(out[0], 5);

    OK(gs_scope_execute(fork, GS_LOGIC_WHILE, LIST(int32_t, 1, 2), NULL, 0, NULL, 0));
    OK(gs_variable_copy(fork, -1, 0, &forked, sizeof forked));
    CHECK(forked == 16);
    OK(gs_state_destroy(fork));
}

static void kept_nodes_leave_their_last_values(void) {
    float got;
    counting_scopes();
    gs_plan plan = while_plan(1, 2);
    OK(gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(5), FLOAT(2)), NULL, 0));
    FAILS(gs_variable_copy(state, 2, 0, &got, sizeof got), GS_ERROR_NOT_FOUND, "gs_scope_keep");
    FAILS(gs_scope_keep(state, 9, 1), GS_ERROR_NOT_FOUND, "node 9");
    OK(gs_scope_keep(state, 1, 1));
    OK(gs_scope_keep(state, 2, 1));

    OK(gs_plan_run(plan, VIEWS(FLOAT(9), FLOAT(5), FLOAT(2)), NULL, 0));
    FAILS(gs_variable_copy(state, 2, 0, &got, sizeof got), GS_ERROR_NOT_FOUND, "has not run");
    for (int limit = 5; limit < 10; limit += 2) {
        OK(gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT((float)limit), FLOAT(2)), NULL, 0));
        CHECK_FLOATS(entry(2, 0), (float)limit + 1);
        CHECK(entry(1, 0).dtype == GS_BOOL && *(const char *)entry(1, 0).data == 0);
    }
    OK(gs_plan_run(plan, VIEWS(FLOAT(9), FLOAT(5), FLOAT(2)), NULL, 0));
    CHECK_FLOATS(entry(2, 0), 10);
    OK(gs_plan_run(plan, VIEWS(INT(0), INT(5), INT(3)), NULL, 0));
    CHECK(entry(2, 0).dtype == GS_INT32 && *(const int32_t *)entry(2, 0).data == 6);
    check_totals(5, 17);

    OK(gs_scope_keep(state, 1, 0));
    CHECK(!has_entry(1, 0) && has_entry(2, 0));
    OK(gs_scope_forget(state, 2));
    CHECK(!has_entry(2, 0) && has_entry(0, 0));
}

int main(void) {
    RUN(entries_by_id, entries_by_name, names_reach_a_graphs_variables, reads_and_assignments_follow_the_node_order,
        a_loop_can_live_in_external_variables, kept_nodes_leave_their_last_values);
    return 0;
}
