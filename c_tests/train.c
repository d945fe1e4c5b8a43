/* Gradients and optimisers. */
#include "check.h"

static gs_tensor constant(gs_state state, gs_view value) {
    gs_tensor tensor;
    OK(gs_constant(state, "", &value, &tensor));
    return tensor;
}

/* The value lasts as long as the state. */
static gs_view compute(gs_state state, gs_tensor tensor) {
    char name[256];
    int64_t length;
    gs_plan plan;
    gs_view value;
    OK(gs_tensor_name(state, tensor, name, sizeof name, &length));
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_fetch(plan, name));
    OK(gs_plan_run(plan, NULL, 0, &value, 1));
    return value;
}

static void train(gs_state state) {
    gs_plan plan;
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_target(plan, "train"));
    OK(gs_plan_run(plan, NULL, 0, NULL, 0));
}

static void gradients_of_two_orders(gs_state state) {
    gs_tensor x = constant(state, FLOATS(SHAPE(2), 1, 2)), weight = constant(state, FLOATS(SHAPE(2), 10, 100));
    gs_tensor y, distinct, found[2], untouched = 7;
    OK(gs_op2(state, "Pow", x, constant(state, FLOAT(3)), &y));
    OK(gs_gradients(state, &y, NULL, 1, LIST(gs_tensor, x, weight), found));
    CHECK_FLOATS(compute(state, found[0]), 3, 12);
    CHECK_FLOATS(compute(state, found[1]), 0, 0);
    OK(gs_gradients(state, found, &weight, 1, &x, 1, found));
    CHECK_FLOATS(compute(state, found[0]), 60, 1200);

    OK(gs_op1(state, "Unique", x, &distinct));
    FAILS(gs_gradients(state, &distinct, NULL, 1, &x, 1, &untouched), GS_ERROR_UNSUPPORTED, "Unique has no gradient");
    FAILS(gs_gradients(state, &y, NULL, 1, &untouched, 1, &untouched), GS_ERROR_INVALID_ID, "");
    FAILS(gs_gradients(state, &y, NULL, 1, &x, 1, NULL), GS_ERROR_INVALID_ARGUMENT, "null pointer");
    CHECK(untouched == 7);
}

/* One step from w = 3 on w^2, whose gradient is 6, at the rate 0.5. */
static void first_step(int32_t kind, float want) {
    gs_state state;
    gs_optimiser optimiser;
    gs_tensor w, loss, node;
    gs_view three = FLOAT(3);
    OK(gs_state_create(&state));
    OK(gs_variable_create_from(state, "w", &three, 1, &w));
    OK(gs_initialise_all(state));
    OK(gs_op1(state, "Square", w, &loss));
    OK(gs_optimiser_init(kind, constant(state, FLOAT(0.5f)), &optimiser));
    OK(gs_minimise(state, &optimiser, loss, NULL, 0, &node));
    train(state);
    CHECK_FLOATS(compute(state, w), want);
    OK(gs_state_destroy(state));
}

static void clipped_and_decaying_steps(gs_state state) {
    gs_optimiser optimiser;
    gs_tensor w, step, again, rate, clipped, node, gradient = constant(state, FLOATS(SHAPE(2), 3, -4));
    gs_view zeros = FLOATS(SHAPE(2), 0, 0);
    OK(gs_clip(state, GS_CLIP_VALUE, 3.5, &gradient, 1, &clipped));
    CHECK_FLOATS(compute(state, clipped), 3, -3.5f);
    FAILS(gs_clip(state, GS_CLIP_NORM, -1, &gradient, 1, &clipped), GS_ERROR_INVALID_ARGUMENT, "positive");
    FAILS(gs_clip(state, 9, 1, &gradient, 1, &clipped), GS_ERROR_INVALID_ARGUMENT, "no kind of clipping");

    OK(gs_variable_create_from(state, "w", &zeros, 1, &w));
    OK(gs_initialise_all(state));
    OK(gs_global_step(state, &step));
    OK(gs_global_step(state, &again));
    CHECK(step == again);
    FAILS(gs_exponential_decay(state, gradient, step, 0, 0.5, 0, &rate), GS_ERROR_INVALID_ARGUMENT, "positive");
    OK(gs_exponential_decay(state, constant(state, FLOAT(1)), step, 1, 0.5, 0, &rate));
    FAILS(gs_optimiser_init(8, rate, &optimiser), GS_ERROR_INVALID_ARGUMENT, "no kind of optimiser");
    OK(gs_optimiser_init(GS_OPTIMISER_GRADIENT_DESCENT, rate, &optimiser));
    optimiser.step = step;
    optimiser.clip = GS_CLIP_GLOBAL_NORM;
    optimiser.clip_limit = 2.5;
    FAILS(gs_apply_gradients(state, NULL, &gradient, &w, 1, &node), GS_ERROR_INVALID_ARGUMENT, "the optimiser");
    OK(gs_apply_gradients(state, &optimiser, &gradient, &w, 1, &node));
    train(state);
    train(state);
    CHECK_FLOATS(compute(state, w), -2.25f, 3);
    CHECK(*(const int64_t *)compute(state, step).data == 2);
}

int main(void) {
    gs_state state;
    OK(gs_state_create(&state));
    gradients_of_two_orders(state);
    clipped_and_decaying_steps(state);
    OK(gs_state_destroy(state));
    first_step(GS_OPTIMISER_GRADIENT_DESCENT, 0);
    first_step(GS_OPTIMISER_MOMENTUM, 0);
    first_step(GS_OPTIMISER_NESTEROV, -2.7f);
    first_step(GS_OPTIMISER_ADAM, 2.5f);
    first_step(GS_OPTIMISER_ADAGRAD, 3 - 3 / sqrtf(36.1f));
    first_step(GS_OPTIMISER_ADADELTA, 3 - 3 * sqrtf(1e-8f / 1.8f));
    first_step(GS_OPTIMISER_RMS_PROP, 3 - 3 / sqrtf(4.5f));
    first_step(GS_OPTIMISER_CENTRED_RMS_PROP, 3 - 3 / sqrtf(4.5f - 0.36f));
    return EXIT_SUCCESS;
}
