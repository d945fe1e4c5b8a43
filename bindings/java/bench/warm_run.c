/* The loop of WarmRun.java from C, with the same arguments. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "graphstate.h"

#define TRY(call) if ((call) != GS_OK) return fprintf(stderr, "%s\n", gs_last_error()), 1

enum { ROUNDS = 300, RUNS = 2000 };

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc < 5) return fprintf(stderr, "usage: warm_run MODEL FEED WIDTH FETCH...\n"), 2;
    int count = (argc - 2) / 3;
    gs_view inputs[count], outputs[count];
    int64_t input_shapes[count][2], output_shapes[count][GS_MAX_RANK];
    gs_state state;
    gs_plan plan;
    TRY(gs_state_create(&state));
    TRY(gs_import_file(state, argv[1]));
    TRY(gs_plan_create(state, &plan));
    for (int i = 0; i < count; i++) {
        TRY(gs_plan_feed(plan, argv[3 * i + 2]));
        TRY(gs_plan_fetch(plan, argv[3 * i + 4]));
        input_shapes[i][0] = 1;
        input_shapes[i][1] = atoi(argv[3 * i + 3]);
        inputs[i] = (gs_view){calloc(input_shapes[i][1], sizeof(float)), input_shapes[i], 2, GS_FLOAT32};
    }
    TRY(gs_plan_run(plan, inputs, count, outputs, count));
    for (int i = 0; i < count; i++) {
        size_t size = 1;
        for (int axis = 0; axis < outputs[i].rank; axis++) size *= output_shapes[i][axis] = outputs[i].shape[axis];
        outputs[i] = (gs_view){calloc(size, sizeof(float)), output_shapes[i], outputs[i].rank, GS_FLOAT32};
    }

    long long best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        long long start = now();
        for (int run = 0; run < RUNS; run++) TRY(gs_plan_run_into(plan, inputs, count, outputs, count));
        long long took = now() - start;
        if (round == 0 || took < best) best = took;
    }
    printf("%lld ns a run\n", best / RUNS);
    return gs_state_destroy(state);
}
