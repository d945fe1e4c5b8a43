/* Runs a warm plan of one addition as many times as its argument says, for callgrind to count. */
#include <stdio.h>
#include <stdlib.h>

#include "graphstate.h"

static const char GRAPH[] = "node { name: 'x' op: 'Placeholder' }"
                            "node { name: 'one' op: 'Const'"
                            "       attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: 1 } } } }"
                            "node { name: 'y' op: 'AddV2' input: 'x' input: 'one' }";

/* The first runs compile, and later ones may still settle what the plan keeps. */
enum { WARM_UP = 2000 };

/* Callgrind finds it by name, so it must stay a function of its own. */
__attribute__((noinline)) gs_status warm_calls(gs_plan plan, const gs_view *input, gs_view *output, long count) {
    gs_status status = GS_OK;
    for (long call = 0; call < count; call++) status |= gs_plan_run(plan, input, 1, output, 1);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    const float x = 2;
    const int64_t shape[] = {1};
    const gs_view input = {&x, shape, 1, GS_FLOAT32};
    gs_view output;
    gs_state state;
    gs_plan plan;
    int failed = gs_state_create(&state) || gs_import_memory(state, GRAPH, sizeof GRAPH - 1) ||
                 gs_plan_create(state, &plan) || gs_plan_feed(plan, "x") || gs_plan_fetch(plan, "y");
    for (int call = 0; call < WARM_UP && !failed; call++) failed = gs_plan_run(plan, &input, 1, &output, 1);
    if (failed || warm_calls(plan, &input, &output, atol(argv[1]))) {
        fprintf(stderr, "%s\n", gs_last_error());
        return 1;
    }
    return *(const float *)output.data == x + 1 ? 0 : 1;
}
