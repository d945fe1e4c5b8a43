/* Solves an equation with a scope loop, then adds numbers with a recurrent network: whole from a SavedModel, and
 * streamed from an ONNX file. Run it in the project's root. */
#include <stdio.h>
#include <stdlib.h>

#include "graphstate.h"

static void check(gs_status status) {
    if (status == GS_OK) return;
    fprintf(stderr, "error: %s\n", gs_last_error());
    exit(EXIT_FAILURE);
}

/* Repeats x = cos(x) until the two agree. The loop runs inside the library, in one call. */
static int solve(gs_state state) {
    enum { COND = 1, BODY = 2 };
    /* An argument is (0, e) for the loop's variable e, or (node, output). */
    const gs_arg x = {0, 0}, tolerance = {0, 1}, cosine = {10, 0}, gap = {11, 0}, distance = {12, 0};
    check(gs_scope_register(state, COND));
    check(gs_scope_attach_op(state, COND, cosine.id, "Cos", &x, 1, 0));
    check(gs_scope_attach_op(state, COND, gap.id, "Sub", (gs_arg[]){cosine, x}, 2, 0));
    check(gs_scope_attach_op(state, COND, distance.id, "Abs", &gap, 1, 0));
    check(gs_scope_attach_op(state, COND, 13, "Greater", (gs_arg[]){distance, tolerance}, 2, 0));
    check(gs_scope_register(state, BODY));
    check(gs_scope_define_return(state, BODY, 20, &cosine, 1));

    const double start = 1, small = 1e-13;
    gs_view inputs[] = {{&start, NULL, 0, GS_FLOAT64}, {&small, NULL, 0, GS_FLOAT64}}, output;
    gs_plan plan;
    check(gs_plan_create_while(state, COND, BODY, &plan));
    check(gs_plan_run(plan, inputs, 2, &output, 1));
    double root = *(const double *)output.data;
    printf("A scope loop solves cos(x) = x: x = %.12f\n", root);
    return root > 0.739085133214 && root < 0.739085133216;
}

/* The model is a GRU that reads two numbers bit by bit. It was trained on 8 bits, and here gets 32. */
static int add(gs_state state, unsigned long a, unsigned long b) {
    enum { STEPS = 32 };
    gs_plan plan;
    check(gs_import_file(state, "examples_c/models/adder"));
    check(gs_plan_create(state, &plan));
    check(gs_plan_use_signature(plan, "serving_default"));
    check(gs_plan_feed(plan, "bits"));
    check(gs_plan_fetch(plan, "sum"));

    float bits[STEPS][2];
    for (int step = 0; step < STEPS; step++) {
        bits[step][0] = (float)(a >> step & 1);
        bits[step][1] = (float)(b >> step & 1);
    }
    gs_view input = {bits, (int64_t[]){STEPS, 2}, 2, GS_FLOAT32}, output;
    check(gs_plan_run(plan, &input, 1, &output, 1));
    const float *probability = output.data;
    unsigned long sum = 0;
    for (int step = 0; step < STEPS; step++) sum |= (unsigned long)(probability[step] > 0.5f) << step;
    printf("A recurrent network adds: %lu + %lu = %lu\n", a, b, sum);
    return sum == a + b;
}

/* The same GRU from an ONNX file, streamed one pair of bits a run. Its carry goes from output "hn" back to input "h". */
static int stream(gs_state state, unsigned long a, unsigned long b) {
    gs_plan plan;
    check(gs_import_file(state, "examples_c/models/adder.onnx"));
    check(gs_plan_create(state, &plan));
    check(gs_plan_feed(plan, "bits"));
    check(gs_plan_fetch(plan, "sum"));
    check(gs_plan_feed_back(plan, "hn", "h", NULL));

    unsigned long sum = 0;
    for (int step = 0; step < 32; step++) {
        float bits[] = {(float)(a >> step & 1), (float)(b >> step & 1)};
        gs_view input = {bits, (int64_t[]){1, 2}, 2, GS_FLOAT32}, output;
        check(gs_plan_run(plan, &input, 1, &output, 1));
        sum |= (unsigned long)(*(const float *)output.data > 0.5f) << step;
    }
    printf("Its ONNX file adds bit by bit: %lu + %lu = %lu\n", a, b, sum);
    return sum == a + b;
}

int main(void) {
    gs_state state, other;
    check(gs_state_create(&state));
    check(gs_state_create(&other));
    int right = solve(state) && add(state, 123456789, 987654321) && stream(other, 31415926, 27182818);
    check(gs_state_destroy(state));
    check(gs_state_destroy(other));
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
