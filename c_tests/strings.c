/* Strings through the C API: feeds, lent results, variables and bad elements. */
#include "check.h"

#define STRINGS(shape, ...) view_of((const gs_string[]){__VA_ARGS__}, shape, GS_STRING)
#define IS(element, text) ((element).length == sizeof(text) - 1 && memcmp((element).data, text, sizeof(text) - 1) == 0)

static gs_state state;

/* It gives its two inputs back in the other order, the second with the first appended. */
static gs_plan trading_plan(void) {
    gs_tensor x, y, sum;
    gs_plan plan;
    OK(gs_placeholder(state, "x", GS_STRING, SHAPE(2), &x));
    OK(gs_placeholder(state, "y", GS_STRING, SHAPE(2), &y));
    OK(gs_op2(state, "Add", y, x, &sum));
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_feed_tensor(plan, x));
    OK(gs_plan_feed_tensor(plan, y));
    OK(gs_plan_fetch_tensor(plan, sum));
    OK(gs_plan_fetch_tensor(plan, x));
    return plan;
}

static void results_have_their_own_text_and_may_be_the_next_inputs(gs_plan plan) {
    char word[] = "a";
    gs_view views[] = {STRINGS(SHAPE(2), {word, 1}, {NULL, 0}), STRINGS(SHAPE(2), {"b\0", 2}, {"c", 1})};
    OK(gs_plan_run(plan, views, 2, views, 2));
    word[0] = '?';
    CHECK(views[1].dtype == GS_STRING && IS(((const gs_string *)views[1].data)[0], "a"));
    for (int run = 0; run < 2; run++) OK(gs_plan_run(plan, views, 2, views, 2));
    CHECK(IS(((const gs_string *)views[0].data)[0], "b\0aab\0a"));
    CHECK(IS(((const gs_string *)views[1].data)[1], "c"));

    gs_string first[2] = {{NULL, -1}, {NULL, -1}}, second[2];
    gs_view buffers[] = {view_of(first, SHAPE(2), GS_STRING), view_of(second, SHAPE(2), GS_STRING)};
    OK(gs_plan_run_into(plan, views, 2, buffers, 2));
    CHECK(IS(first[1], "ccc") && IS(second[1], "cc"));
}

static void bad_elements_are_named(gs_plan plan) {
    gs_view outputs[2];
    gs_view views[] = {STRINGS(SHAPE(2), {"a", 1}, {"b", 1}), STRINGS(SHAPE(2), {"a", 1}, {"b", -1})};
    FAILS(gs_plan_run(plan, views, 2, outputs, 2), GS_ERROR_INVALID_ARGUMENT, "input 1: string 1 has the length -1");
    views[0] = STRINGS(SHAPE(2), {NULL, 3}, {"b", 1});
    FAILS(gs_plan_run(plan, views, 2, outputs, 2), GS_ERROR_INVALID_ARGUMENT, "input 0: string 0 is a null pointer");
    FAILS(gs_variable_put_named(state, "bad", &views[0]), GS_ERROR_INVALID_ARGUMENT, "string 0 is a null pointer");
}

static void a_copy_of_a_variable_holds_its_text(void) {
    gs_view words = STRINGS(SHAPE(2), {"red", 3}, {"green", 5});
    gs_string copy[3];
    int32_t dtype;
    int64_t bytes, rank;
    OK(gs_variable_put_named(state, "words", &words));
    OK(gs_variable_info_named(state, "words", &dtype, &bytes, NULL, 0, &rank));
    CHECK(dtype == GS_STRING && bytes == 2 * sizeof(gs_string) + 8);
    FAILS(gs_variable_copy_named(state, "words", copy, bytes - 1), GS_ERROR_INVALID_ARGUMENT, "room");
    OK(gs_variable_copy_named(state, "words", copy, bytes));
    OK(gs_state_destroy(state));
    CHECK(IS(copy[0], "red") && IS(copy[1], "green"));
}

int main(void) {
    OK(gs_state_create(&state));
    gs_plan plan = trading_plan();
    results_have_their_own_text_and_may_be_the_next_inputs(plan);
    bad_elements_are_named(plan);
    a_copy_of_a_variable_holds_its_text();
    return 0;
}
