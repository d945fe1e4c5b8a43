/* Runs a Keras export by the keys of its signature. */
#include "check.h"

static float first_of(gs_state state, const char *key, int32_t threads) {
    gs_plan plan;
    gs_view tokens = TENSOR(int32_t, GS_INT32, SHAPE(1, 2), 3, 5), out;
    OK(gs_plan_create(state, &plan));
    FAILS(gs_plan_use_signature(plan, "serving"), GS_ERROR_NOT_FOUND, "\"serving_default\"");
    OK(gs_plan_use_signature(plan, "serving_default"));
    FAILS(gs_plan_feed(plan, "words"), GS_ERROR_NOT_FOUND, "\"tokens\"");
    OK(gs_plan_feed(plan, "tokens"));
    OK(gs_plan_fetch(plan, key));
    FAILS(gs_plan_set_threads(plan, 0), GS_ERROR_INVALID_ARGUMENT, "1 to 256");
    OK(gs_plan_set_threads(plan, threads));
    FAILS(gs_plan_set_weights(plan, GS_INT32), GS_ERROR_INVALID_ARGUMENT, "not int32");
    OK(gs_plan_set_weights(plan, GS_BFLOAT16));
    OK(gs_plan_run(plan, &tokens, 1, &out, 1));
    return *(const float *)out.data;
}

int main(void) {
    int major, minor, patch;
    CHECK(sscanf(gs_version(), "%d.%d.%d", &major, &minor, &patch) == 3);

    gs_state state;
    OK(gs_state_create(&state));
    OK(gs_import_file(state, "tests/data/keras"));
    float once = first_of(state, "output_1", 1);
    CHECK(once != 0 && first_of(state, "output_2", 2) == 2 * once);
    OK(gs_state_destroy(state));
    return 0;
}
