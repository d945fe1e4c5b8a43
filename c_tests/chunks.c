/* Models of whole sequences that run in chunks, and plans that are prepared for a range of sizes. */
#include "check.h"

enum { LENGTH = 600, LATENCY = 2 };
static float dry[LENGTH], whole[LENGTH];

static gs_plan plan_of(gs_state state, const char *feed, const char *fetch) {
    gs_plan plan;
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_feed(plan, feed));
    OK(gs_plan_fetch(plan, fetch));
    return plan;
}

static gs_view run(gs_plan plan, gs_view input) {
    gs_view output;
    OK(gs_plan_run(plan, &input, 1, &output, 1));
    return output;
}

static int32_t is_allocation_free_up_to(gs_plan plan, gs_view greatest) {
    int64_t bytes;
    int32_t allocation_free;
    OK(gs_plan_prepare_up_to(plan, &greatest, 1, &bytes, &allocation_free));
    CHECK(bytes > 0);
    return allocation_free;
}

static void check_timing(gs_plan plan, int64_t output, int32_t axis, int64_t rate, int64_t latency) {
    int32_t its_axis;
    int64_t frames, fed, its_latency;
    OK(gs_stream_timing(plan, output, &its_axis, &frames, &fed, &its_latency));
    CHECK(its_axis == axis && frames == rate && fed == rate && its_latency == latency);
}

/* Chunks of 0 to `greatest` frames in turn. Each run gives all but the last LATENCY frames so far. */
static void check_chunks(gs_plan plan, int64_t greatest) {
    int64_t fed = 0, given = 0;
    for (int64_t turn = 0; fed < LENGTH; turn++) {
        int64_t size = turn % (greatest + 1) < LENGTH - fed ? turn % (greatest + 1) : LENGTH - fed;
        gs_view output = run(plan, view_of(dry + fed, SHAPE(1, 1, size), GS_FLOAT32));
        fed += size;
        int64_t certain = fed > LATENCY ? fed - LATENCY : 0;
        check_floats(output, whole + given, certain - given, __FILE__, __LINE__);
        given = certain;
    }
    gs_view rest;
    FAILS(gs_stream_finish(plan, &rest, 0), GS_ERROR_INVALID_ARGUMENT, "1 outputs");
    OK(gs_stream_finish(plan, &rest, 1));
    check_floats(rest, whole + given, LATENCY, __FILE__, __LINE__);
}

static void chunks_give_the_whole_sequence(gs_state state) {
    OK(gs_import_file(state, "examples_c/models/amplifier.onnx"));
    for (int i = 0; i < LENGTH; i++) dry[i] = 0.2f * sinf(0.001f * (float)(i * i));
    memcpy(whole, run(plan_of(state, "dry", "wet"), view_of(dry, SHAPE(1, 1, LENGTH), GS_FLOAT32)).data, sizeof whole);

    gs_plan plan = plan_of(state, "dry", "wet");
    OK(gs_plan_stream(plan, "dry", -1));
    CHECK(is_allocation_free_up_to(plan, view_of(NULL, SHAPE(1, 1, 33), GS_FLOAT32)));
    check_timing(plan, 0, 2, 1, LATENCY);
    check_chunks(plan, 1);
    check_chunks(plan, 33);
}

static void a_sum_over_time_is_that_so_far(gs_state state) {
    gs_tensor x, axis, sum;
    gs_view output;
    OK(gs_placeholder(state, "x", GS_FLOAT32, SHAPE(-1), &x));
    OK(gs_scalar(state, GS_INT32, 0, &axis));
    OK(gs_op_named(state, "sum", "Sum", LIST(gs_tensor, x, axis), 0, &sum));
    gs_plan plan = plan_of(state, "x", "sum");
    OK(gs_plan_stream(plan, "x", 0));
    CHECK_FLOATS(run(plan, FLOATS(SHAPE(2), 1, 2)), 3);
    CHECK_FLOATS(run(plan, FLOATS(SHAPE(1), 4)), 7);
    check_timing(plan, 0, -1, 0, 0);
    OK(gs_stream_finish(plan, &output, 1));
    CHECK_FLOATS(output, 7);
    CHECK_FLOATS(run(plan, FLOATS(SHAPE(1), 5)), 5);
}

static void what_cannot_be_streamed_is_refused(gs_state state) {
    gs_tensor x, y;
    gs_view output;
    OK(gs_placeholder(state, "x", GS_FLOAT32, SHAPE(-1), &x));
    OK(gs_op_named(state, "attention", "Softmax", &x, 1, 0, &y));
    gs_plan plan = plan_of(state, "x", "attention");
    OK(gs_plan_stream(plan, "x", 0));
    FAILS(gs_plan_run(plan, (gs_view[]){FLOATS(SHAPE(2), 1, 2)}, 1, &output, 1), GS_ERROR_UNSUPPORTED, "\"attention\"");
    CHECK(strstr(gs_last_error(), "cannot be streamed") != NULL);

    plan = plan_of(state, "x", "x");
    OK(gs_plan_stream(plan, "attention", 0));
    FAILS(gs_plan_run(plan, (gs_view[]){FLOATS(SHAPE(2), 1, 2)}, 1, &output, 1), GS_ERROR_INVALID_ARGUMENT,
          "not among the plan's feeds");
}

static void a_cache_with_a_greatest_shape_grows_without_allocating(gs_state state) {
    gs_tensor x, past, axis, present;
    OK(gs_placeholder(state, "x", GS_FLOAT32, SHAPE(-1), &x));
    OK(gs_placeholder(state, "past", GS_FLOAT32, SHAPE(-1), &past));
    OK(gs_scalar(state, GS_INT32, 0, &axis));
    OK(gs_op_named(state, "present", "ConcatV2", LIST(gs_tensor, past, x, axis), 0, &present));
    gs_plan plan = plan_of(state, "x", "present");
    OK(gs_plan_feed_back(plan, "present", "past", (gs_view[]){view_of(NULL, SHAPE(0), GS_FLOAT32)}));
    CHECK(!is_allocation_free_up_to(plan, view_of(NULL, SHAPE(2), GS_FLOAT32)));
    OK(gs_plan_set_greatest_shape(plan, "past:0", SHAPE(4)));
    CHECK(is_allocation_free_up_to(plan, view_of(NULL, SHAPE(2), GS_FLOAT32)));
    CHECK_FLOATS(run(plan, FLOATS(SHAPE(2), 1, 2)), 1, 2);
    CHECK_FLOATS(run(plan, FLOATS(SHAPE(1), 3)), 1, 2, 3);
    CHECK_FLOATS(run(plan, FLOATS(SHAPE(2), 4, 5)), 1, 2, 3, 4, 5);
}

int main(void) {
    void (*const tests[])(gs_state) = {chunks_give_the_whole_sequence, a_sum_over_time_is_that_so_far,
                                       what_cannot_be_streamed_is_refused,
                                       a_cache_with_a_greatest_shape_grows_without_allocating};
    for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) {
        gs_state state;
        OK(gs_state_create(&state));
        tests[i](state);
        OK(gs_state_destroy(state));
    }
    return 0;
}
