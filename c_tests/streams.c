/* Outputs that are fed back, prepared plans, and stream state. */
#include "check.h"

static gs_plan stream_of(gs_state state, const gs_view *start) {
    gs_plan plan;
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_feed(plan, "x"));
    OK(gs_plan_fetch(plan, "y"));
    FAILS(gs_plan_feed_back(plan, "y", "g", start), GS_ERROR_NOT_FOUND, "\"h:0\"");
    FAILS(gs_plan_feed_back(plan, "y", "h", (gs_view[]){FLOAT(1)}), GS_ERROR_SHAPE, "first value");
    OK(gs_plan_feed_back(plan, "y", "h", start));
    return plan;
}

static gs_view step(gs_plan plan) {
    gs_view output;
    OK(gs_plan_run(plan, (gs_view[]){FLOATS(SHAPE(2), 1, 2)}, 1, &output, 1));
    return output;
}

int main(void) {
    gs_state state, fork;
    gs_tensor terms[2], y;
    OK(gs_state_create(&state));
    OK(gs_placeholder(state, "x", GS_FLOAT32, (int64_t[]){2}, 1, &terms[0]));
    OK(gs_placeholder(state, "h", GS_FLOAT32, (int64_t[]){2}, 1, &terms[1]));
    OK(gs_op_named(state, "y", "AddV2", terms, 2, 0, &y));
    OK(gs_state_fork(state, &fork));
    gs_plan first = stream_of(state, NULL), second = stream_of(fork, (gs_view[]){FLOATS(SHAPE(2), 10, 20)});

    char names[16];
    int32_t allocation_free, dtype;
    int64_t bytes, length, size, rank;
    FAILS(gs_stream_list(first, names, sizeof names, &length), GS_ERROR_INVALID_ARGUMENT, "prepared or run");
    gs_view type = {NULL, (int64_t[]){2}, 1, GS_FLOAT32};
    FAILS(gs_plan_prepare(first, &type, 1, NULL, &allocation_free), GS_ERROR_INVALID_ARGUMENT, "null");
    FAILS(gs_plan_prepare(first, NULL, 0, &bytes, &allocation_free), GS_ERROR_INVALID_ARGUMENT, "takes 1 inputs");
    OK(gs_plan_prepare(first, &type, 1, &bytes, &allocation_free));
    CHECK(bytes >= 16 && bytes < 1024 && allocation_free == 1);
    CHECK_FLOATS(step(first), 1, 2);
    CHECK_FLOATS(step(second), 11, 22);
    CHECK_FLOATS(step(first), 2, 4);

    float saved[2];
    OK(gs_stream_list(first, names, sizeof names, &length));
    CHECK(length == 4 && strcmp(names, "h:0") == 0);
    OK(gs_stream_info(first, names, &dtype, &bytes, &size, 1, &rank));
    CHECK(dtype == GS_FLOAT32 && bytes == 8 && rank == 1 && size == 2);
    FAILS(gs_stream_copy(first, names, saved, 4), GS_ERROR_INVALID_ARGUMENT, "8 bytes");
    OK(gs_stream_copy(first, names, saved, sizeof saved));
    OK(gs_stream_put(second, names, &(gs_view){saved, &size, 1, GS_FLOAT32}));
    CHECK_FLOATS(step(second), 3, 6);
    OK(gs_stream_reset(second));
    CHECK_FLOATS(step(second), 11, 22);
    CHECK_FLOATS(step(first), 3, 6);

    OK(gs_state_destroy(fork));
    OK(gs_state_destroy(state));
    return 0;
}
