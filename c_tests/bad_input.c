/* Bad input gets a status and a message that names the cause, and leaves the state as it was. */
#include "scope.h"

static gs_plan plan;
static gs_view out[4];

static void wrong_ids(void) {
    gs_state gone;
    gs_plan of_gone;
    OK(gs_state_fork(state, &gone));
    OK(gs_plan_create_while(gone, 1, 2, &of_gone));
    OK(gs_state_destroy(gone));
    FAILS(gs_state_destroy(gone), GS_ERROR_INVALID_ID, "destroyed");
    FAILS(gs_scope_register(gone, 5), GS_ERROR_INVALID_ID, "destroyed");
    FAILS(gs_plan_run(of_gone, NULL, 0, NULL, 0), GS_ERROR_INVALID_ID, "destroyed");
    FAILS(gs_scope_register(0, 5), GS_ERROR_INVALID_ID, "id 0");
    FAILS(gs_plan_cancel(-1), GS_ERROR_INVALID_ID, "id -1");
    FAILS(gs_state_destroy(plan), GS_ERROR_INVALID_ID, "of a plan, not of a state");
    FAILS(gs_plan_destroy(state), GS_ERROR_INVALID_ID, "of a state, not of a plan");
    FAILS(gs_scope_attach_op(state, 1, 9, "Neg", NULL, 0, plan), GS_ERROR_INVALID_ID, "not of a set of attributes");
    FAILS(gs_plan_create_if(state, 1, 2, 3, &of_gone), GS_ERROR_NOT_FOUND, "scope 3");
}

static void wrong_nodes(void) {
    gs_attrs attrs;
    OK(gs_attrs_create(&attrs));
    OK(gs_attrs_set_bool(attrs, "keepdims", 1));
    FAILS(gs_scope_attach_op(state, 1, 9, "Sum", NULL, 0, attrs), GS_ERROR_INVALID_ARGUMENT, "are \"keep_dims\"");
    OK(gs_attrs_destroy(attrs));
    FAILS(gs_scope_attach_op(state, 1, 9, "Frobnicate", NULL, 0, 0), GS_ERROR_UNSUPPORTED, "no op \"Frobnicate\"");
    FAILS(gs_scope_attach_op(state, 1, 9, "VariableV2", NULL, 0, 0), GS_ERROR_UNSUPPORTED, "negative id");
    FAILS(gs_scope_attach_op(state, 1, 0, "Neg", NULL, 0, 0), GS_ERROR_INVALID_ARGUMENT, "positive");
    FAILS(gs_scope_attach_op(state, 1, 9, "Neg", ARGS({0, -1}), 0), GS_ERROR_INVALID_ARGUMENT, "(0,-1)");
    FAILS(gs_scope_attach_op(state, 1, 9, "Neg", NULL, -1, 0), GS_ERROR_INVALID_ARGUMENT, "negative");
}

static void wrong_tensors(void) {
    const float one = 1;
    gs_view negative = view_of(&one, SHAPE(-1), GS_FLOAT32), unknown = view_of(&one, NULL, 0, 77);
    gs_view huge = view_of(&one, SHAPE(INT64_MAX, 2), GS_FLOAT32);
    FAILS(gs_variable_put(state, -1, 0, &negative), GS_ERROR_SHAPE, "negative");
    FAILS(gs_variable_put(state, -1, 0, &unknown), GS_ERROR_DTYPE, "77");
    FAILS(gs_variable_put(state, -1, 0, &huge), GS_ERROR_LIMIT, "limit");
    FAILS(gs_plan_run(plan, VIEWS(FLOAT(0), INT(1), FLOAT(1)), out, 1), GS_ERROR_DTYPE, "\"1 of scope 1\" (Less)");
    FAILS(gs_plan_run(plan, VIEWS(X, FLOATS(SHAPE(3), 1, 2, 3), X), out, 1), GS_ERROR_SHAPE, "[2,2] x [3]");
    FAILS(gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(1)), out, 1), GS_ERROR_INVALID_ARGUMENT, "(0,2)");
    FAILS(gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(1), FLOAT(1)), out, 4), GS_ERROR_INVALID_ARGUMENT, "3 outputs");
}

static void a_run_that_fails_halfway(void) {
    SCOPE(3);
    OP(3, 4, "AssignAdd", {-1, 0}, {-1, 0});
    OP(3, 5, "Div", {0, 0}, {0, 0});
    FAILS(gs_plan_run(once_plan(3), VIEWS(INT(0)), out, 1), GS_ERROR_FAILED, "5 of scope 3");
    OK(gs_scope_forget(state, 3));
}

static void wrong_files(void) {
    FAILS(gs_import_file(state, scratch_file("letter.pb", "Dear reader, this is no graph.\n")), GS_ERROR_FORMAT,
          "letter.pb");
    FAILS(gs_import_file(state, scratch_path("absent.pb")), GS_ERROR_IO, "absent.pb");
}

static void nothing_changes(void) {
    const test faults[] = {wrong_ids, wrong_nodes, wrong_tensors, a_run_that_fails_halfway, wrong_files};
    counting_scopes();
    put(-1, FLOAT(8));
    plan = while_plan(1, 2);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        int64_t scopes, nodes, entries, bytes;
        OK(gs_plan_run(plan, VIEWS(FLOAT(0), FLOAT(5), FLOAT(2)), out, 1));
        CHECK_FLOATS(out[0], 6);
        faults[i]();
        OK(gs_scope_list(state, NULL, 0, &scopes));
        OK(gs_scope_size(state, 1, &nodes));
        OK(gs_variable_totals(state, &entries, &bytes));
        CHECK(scopes == 2 && nodes == 1 && entries == 4);
        CHECK_FLOATS(entry(-1, 0), 8);
        CHECK_FLOATS(entry(0, 0), 6);
    }
}

int main(void) {
    CHECK(strcmp(gs_last_error(), "") == 0);
    RUN(nothing_changes);
    return 0;
}
