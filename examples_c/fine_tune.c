/* Imports a recurrent network that adds binary numbers, and teaches it to subtract. Run it in the project's root.
 * Given a folder, it saves the result there as a SavedModel.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "graphstate.h"

enum { BITS = 32, STEPS = 1500 };

static void check(gs_status status) {
    if (status == GS_OK) return;
    fprintf(stderr, "error: %s\n", gs_last_error());
    exit(EXIT_FAILURE);
}

/* The only input, or the only output, of the model's signature. */
static gs_tensor endpoint(gs_state state, int32_t side) {
    gs_tensor tensor;
    int64_t count;
    check(gs_signature_tensors(state, "serving_default", side, &tensor, 1, &count));
    return tensor;
}

/* Extends the model with a loss, and with the node "train". The gradients go back through the model's own loop. */
static void add_training(gs_state state) {
    const int64_t any_length = -1;
    gs_tensor wanted, loss, rate, step, train;
    check(gs_placeholder(state, "wanted", GS_FLOAT32, &any_length, 1, &wanted));
    /* The cross entropy: 1 - |p - wanted| is the probability given to the right bit. The margin keeps it above 0. */
    gs_tensor one;
    check(gs_scalar(state, GS_FLOAT32, 1.00001, &one));
    check(gs_op2(state, "Sub", endpoint(state, GS_SIGNATURE_OUTPUTS), wanted, &loss));
    check(gs_op1(state, "Abs", loss, &loss));
    check(gs_op2(state, "Sub", one, loss, &loss));
    check(gs_op1(state, "Log", loss, &loss));
    check(gs_op1(state, "Neg", loss, &loss));

    gs_optimiser adam;
    check(gs_global_step(state, &step));
    check(gs_scalar(state, GS_FLOAT32, 0.05, &rate));
    check(gs_exponential_decay(state, rate, step, STEPS, 0.2, 0, &rate));
    check(gs_optimiser_init(GS_OPTIMISER_ADAM, rate, &adam));
    adam.step = step;
    adam.clip = GS_CLIP_GLOBAL_NORM;
    adam.clip_limit = 1;
    check(gs_minimise(state, &adam, loss, NULL, 0, &train));
    check(gs_graph_put(state, "bits", endpoint(state, GS_SIGNATURE_INPUTS)));
    check(gs_graph_put(state, "answer", endpoint(state, GS_SIGNATURE_OUTPUTS)));
}

/* Runs the plan on a - b, and gives the model's answer. */
static uint32_t subtract(gs_plan plan, uint32_t a, uint32_t b) {
    float bits[BITS][2], wanted[BITS];
    for (int i = 0; i < BITS; i++) {
        bits[i][0] = (float)(a >> i & 1);
        bits[i][1] = (float)(b >> i & 1);
        wanted[i] = (float)((a - b) >> i & 1);
    }
    const int64_t shape[] = {BITS, 2};
    gs_view inputs[] = {{bits, shape, 2, GS_FLOAT32}, {wanted, shape, 1, GS_FLOAT32}}, output;
    check(gs_plan_run(plan, inputs, 2, &output, 1));
    uint32_t answer = 0;
    for (int i = 0; i < BITS; i++) answer |= (uint32_t)(((const float *)output.data)[i] > 0.5f) << i;
    return answer;
}

static gs_plan make_plan(gs_state state) {
    gs_plan plan;
    check(gs_plan_create(state, &plan));
    check(gs_plan_feed(plan, "bits"));
    check(gs_plan_feed(plan, "wanted"));
    check(gs_plan_fetch(plan, "answer"));
    return plan;
}

static uint32_t draw(void) {
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(seed >> 32);
}

int main(int count, char **arguments) {
    const uint32_t a = 987654321, b = 123456789;
    gs_state state;
    check(gs_state_create(&state));
    check(gs_import_file(state, "examples_c/models/adder"));
    add_training(state);
    gs_plan ask = make_plan(state), learn = make_plan(state);
    check(gs_plan_target(learn, "train"));

    printf("Before: %lu - %lu = %lu\n", (unsigned long)a, (unsigned long)b, (unsigned long)subtract(ask, a, b));
    for (int i = 0; i < STEPS; i++) {
        uint32_t first = draw();
        subtract(learn, first, draw());
    }
    uint32_t answer = subtract(ask, a, b);
    printf("After:  %lu - %lu = %lu\n", (unsigned long)a, (unsigned long)b, (unsigned long)answer);
    if (count > 1) check(gs_save_model(state, arguments[1]));
    check(gs_state_destroy(state));
    return answer == a - b ? EXIT_SUCCESS : EXIT_FAILURE;
}
