/* Builds graphs by name: ops, variables, scopes, loops, branches and eager mode. */
#include "check.h"

static gs_state state;

static gs_tensor number(int32_t dtype, double value) {
    gs_tensor tensor;
    OK(gs_scalar(state, dtype, value, &tensor));
    return tensor;
}

static gs_tensor op2(const char *op, gs_tensor x, gs_tensor y) {
    OK(gs_op2(state, op, x, y, &x));
    return x;
}

static float value_of(gs_tensor tensor) {
    float value;
    OK(gs_tensor_copy(state, tensor, &value, sizeof value));
    return value;
}

static float sum_of(gs_tensor matrix) {
    return value_of(op2("Sum", op2("Sum", matrix, number(GS_INT32, 0)), number(GS_INT32, 0)));
}

static void a_read_under_a_dependency_sees_the_write(void) {
    gs_tensor x, y, up, product, group;
    gs_view two = FLOAT(2), one = FLOAT(1), output;
    gs_plan plan;
    OK(gs_placeholder(state, "x", GS_FLOAT32, NULL, 0, &x));
    OK(gs_variable_create_from(state, "y", &two, 1, &y));
    OK(gs_assign_add(state, y, number(GS_FLOAT32, 1), &up));
    OK(gs_group(state, &up, 1, &group));
    OK(gs_push_dependencies(state, &group, 1));
    OK(gs_op(state, "Mul", LIST(gs_tensor, x, y), 0, &product));
    OK(gs_pop_scope(state));
    FAILS(gs_pop_scope(state), GS_ERROR_INVALID_ARGUMENT, "no scope");
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_feed_tensor(plan, x));
    OK(gs_plan_fetch_tensor(plan, product));
    OK(gs_plan_target_node(plan, group));
    FAILS(gs_plan_run(plan, &one, 1, &output, 1), GS_ERROR_UNINITIALISED, "\"y\"");
    OK(gs_initialise_all(state));
    for (int want = 3; want <= 5; want++) {
        OK(gs_plan_run(plan, &one, 1, &output, 1));
        CHECK_FLOATS(output, (float)want);
    }
    OK(gs_initialise_missing(state));
    CHECK(value_of(y) == 5);
    OK(gs_initialise(state, &y, 1));
    CHECK(value_of(y) == 2);
    OK(gs_plan_destroy(plan));
}

static void variable_scopes_share_and_initialise(void) {
    gs_initialiser threes = {GS_INIT_FILL, 3, 0, 0, 0}, uniform = {GS_INIT_UNIFORM, 1, 2, 0, 0};
    gs_tensor first, again, drawn;
    OK(gs_graph_set_seed(state, 7));
    OK(gs_push_variable_scope(state, "layer", 0, &threes));
    OK(gs_variable_create(state, "w", GS_FLOAT32, SHAPE(2, 2), NULL, 1, &first));
    OK(gs_variable_create(state, "u", GS_FLOAT32, NULL, 0, &uniform, 0, &drawn));
    FAILS(gs_variable_create(state, "w", GS_FLOAT32, SHAPE(2, 2), NULL, 1, &again), GS_ERROR_ALREADY_EXISTS, "layer/w");
    OK(gs_push_variable_scope(state, "", 1, NULL));
    OK(gs_variable_create(state, "w", GS_FLOAT32, SHAPE(2, 2), NULL, 1, &again));
    OK(gs_pop_scope(state));
    OK(gs_pop_scope(state));
    OK(gs_initialise_all(state));
    CHECK(first == again && sum_of(first) == 12 && value_of(drawn) >= 1 && value_of(drawn) < 2);
}

static void the_conveniences_compute(void) {
    gs_tensor eye, zeros, ones, rows, ids, dropped;
    gs_view positions = TENSOR(int32_t, GS_INT32, SHAPE(3), 0, 0, 1);
    OK(gs_eye(state, GS_INT32, 2, 3, &eye));
    OK(gs_cast(state, eye, GS_FLOAT32, &eye));
    OK(gs_zeros(state, GS_FLOAT32, SHAPE(2, 3), &zeros));
    OK(gs_ones(state, GS_FLOAT32, SHAPE(2, 3), &ones));
    OK(gs_constant(state, "ids", &positions, &ids));
    OK(gs_embedding_lookup(state, eye, ids, &rows));
    OK(gs_dropout(state, ones, number(GS_FLOAT32, 0), 1, &dropped));
    CHECK(sum_of(eye) == 2 && sum_of(zeros) == 0 && sum_of(rows) == 3 && sum_of(dropped) == 6);
    FAILS(gs_op2(state, "MatMul", ones, ones, &rows), GS_ERROR_SHAPE, "[2,3] x [2,3]");
    FAILS(gs_op1(state, "Neg", state, &rows), GS_ERROR_INVALID_ID, "another graph");
    FAILS(gs_op1(state, "Neg", ones, NULL), GS_ERROR_INVALID_ARGUMENT, "null");
    FAILS(gs_zeros(state, GS_FLOAT32, SHAPE(-1), &zeros), GS_ERROR_SHAPE, "not all known");
}

/* Adds 10 on trip 0, 100 on trip 1 and 1000 on the later ones, then negates the sum if it is positive. */
static void loops_and_branches_use_outer_tensors(void) {
    gs_tensor own[2], step, ends[2], node, result, ten = number(GS_FLOAT32, 10);
    OK(gs_while_begin(state, LIST(gs_tensor, number(GS_INT32, 0), number(GS_FLOAT32, 0)), own));
    OK(gs_while_condition(state, op2("Less", own[0], number(GS_INT32, 4))));
    OK(gs_case_begin(state, own[0]));
    OK(gs_branch_next(state, &ten, 1));
    OK(gs_branch_next(state, LIST(gs_tensor, op2("Mul", ten, ten))));
    OK(gs_block_end(state, "", LIST(gs_tensor, number(GS_FLOAT32, 1000)), &step, NULL));
    FAILS(gs_block_end(state, "loop", LIST(gs_tensor, ten, ten), ends, NULL), GS_ERROR_DTYPE, "loop variable 0");
    own[0] = op2("AddV2", own[0], number(GS_INT32, 1));
    own[1] = op2("AddV2", own[1], step);
    OK(gs_block_end(state, "loop", own, 2, ends, &node));
    CHECK(node == ends[0]);
    FAILS(gs_op1(state, "Neg", step, &result), GS_ERROR_INVALID_ID, "has ended");

    gs_tensor is_positive = op2("Greater", ends[1], number(GS_FLOAT32, 0));
    OK(gs_cond_begin(state, is_positive));
    OK(gs_op1(state, "Neg", ends[1], &result));
    OK(gs_branch_next(state, &result, 1));
    OK(gs_block_end(state, "", &ends[1], 1, &result, NULL));
    CHECK(value_of(result) == -2110);

    OK(gs_cond_begin(state, is_positive));
    OK(gs_block_abandon(state));
    FAILS(gs_branch_next(state, NULL, 0), GS_ERROR_INVALID_ARGUMENT, "no cond or case");
}

static void eager_ops_run_as_they_are_added(void) {
    gs_tensor v, x;
    gs_view start = FLOAT(1);
    int32_t on;
    int64_t size;
    OK(gs_graph_set_eager(state, 1));
    OK(gs_graph_reset(state));
    OK(gs_graph_is_eager(state, &on));
    CHECK(on == 1);
    FAILS(gs_placeholder(state, "x", GS_FLOAT32, NULL, -1, &x), GS_ERROR_INVALID_ARGUMENT, "eager");
    OK(gs_variable_create_from(state, "v", &start, 1, &v));
    OK(gs_graph_size(state, &size));
    for (int step = 0; step < 3; step++) {
        OK(gs_assign(state, v, op2("Mul", v, number(GS_FLOAT32, 3)), &x));
        OK(gs_assign_sub(state, v, number(GS_FLOAT32, 1), &x));
        OK(gs_graph_rewind(state, size));
    }
    CHECK(value_of(v) == 14);
    FAILS(gs_tensor_copy(state, x, &on, sizeof on), GS_ERROR_INVALID_ID, "dropped");
    FAILS(gs_tensor_copy(state, v, &size, 3), GS_ERROR_INVALID_ARGUMENT, "4 bytes");
    loops_and_branches_use_outer_tensors();
}

static int32_t vector_rule(void *user, const gs_view *inputs, int64_t output, int32_t *dtype, int64_t *sizes,
                           int32_t *rank) {
    (void)user;
    if (output != 0 || inputs[0].rank != 1 || inputs[0].dtype != GS_FLOAT32) return 1;
    *dtype = GS_FLOAT32;
    *rank = 1;
    sizes[0] = inputs[0].shape[0];
    return 0;
}

static int32_t scale(void *user, const gs_view *inputs, const gs_view *outputs, void *const *buffers) {
    const float *x = inputs[0].data, factor = *(const float *)user;
    for (int64_t i = 0; i < outputs[0].shape[0]; i++) ((float *)buffers[0])[i] = factor * x[i];
    return factor < 0 ? 42 : 0;
}

static void a_custom_op_serves_graphs_and_scopes(void) {
    static float factor = 3;
    gs_view input = FLOATS(SHAPE(2), 1, 2), output;
    gs_tensor x, y;
    gs_plan plan;
    OK(gs_op_register("Scale", 1, 1, vector_rule, scale, &factor));
    FAILS(gs_op_register("Scale", 1, 1, vector_rule, scale, NULL), GS_ERROR_ALREADY_EXISTS, "Scale");
    FAILS(gs_op_register("Other", 1, 1, NULL, scale, NULL), GS_ERROR_INVALID_ARGUMENT, "null");
    FAILS(gs_op1(state, "Scale", number(GS_FLOAT32, 1), &y), GS_ERROR_SHAPE, "shape rule");
    OK(gs_placeholder(state, "vector", GS_FLOAT32, SHAPE(-1), &x));
    OK(gs_op_named(state, "scaled", "Scale", &x, 1, 0, &y));
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_feed(plan, "vector"));
    OK(gs_plan_fetch(plan, "scaled"));
    OK(gs_plan_run(plan, &input, 1, &output, 1));
    CHECK_FLOATS(output, 3, 6);
    factor = -1;
    FAILS(gs_plan_run(plan, &input, 1, &output, 1), GS_ERROR_FAILED, "42");

    factor = 5;
    OK(gs_scope_register(state, 1));
    OK(gs_scope_attach_op(state, 1, 10, "Scale", LIST(gs_arg, {0, 0}), 0));
    OK(gs_scope_define_return(state, 1, 11, LIST(gs_arg, {10, 0})));
    OK(gs_plan_create_scope(state, 1, &plan));
    OK(gs_plan_run(plan, &input, 1, &output, 1));
    CHECK_FLOATS(output, 5, 10);
}

int main(void) {
    OK(gs_state_create(&state));
    a_read_under_a_dependency_sees_the_write();
    variable_scopes_share_and_initialise();
    the_conveniences_compute();
    loops_and_branches_use_outer_tensors();
    a_custom_op_serves_graphs_and_scopes();
    eager_ops_run_as_they_are_added();
    OK(gs_state_destroy(state));
    return 0;
}
