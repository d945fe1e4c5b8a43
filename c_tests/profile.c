/* The time by node. */
#include "check.h"

static const char *MODEL = "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"
                           "node { name: 'square' op: 'Mul' input: 'x' input: 'x' }"
                           "node { name: 'y' op: 'Sub' input: 'square' input: 'x' }";

int main(void) {
    gs_state state;
    gs_plan plan;
    gs_profile profile;
    int64_t entries, nanoseconds, calls, length;
    char text[512];
    OK(gs_state_create(&state));
    OK(gs_import_memory(state, MODEL, (int64_t)strlen(MODEL)));
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_feed(plan, "x"));
    OK(gs_plan_fetch(plan, "y"));

    gs_view x = FLOATS(SHAPE(2), 2, 3), y;
    OK(gs_plan_run(plan, &x, 1, &y, 1));
    OK(gs_profile_create(plan, &profile));
    OK(gs_profile_size(profile, &entries));
    CHECK(entries == 0);
    OK(gs_profile_destroy(profile));

    OK(gs_plan_set_profiled(plan, 1));
    for (int run = 0; run < 3; run++) OK(gs_plan_run(plan, &x, 1, &y, 1));
    CHECK_FLOATS(y, 2, 6);
    OK(gs_profile_create(plan, &profile));
    OK(gs_profile_size(profile, &entries));
    OK(gs_state_destroy(state));

    OK(gs_profile_entry(profile, 0, &nanoseconds, &calls));
    CHECK(entries == 1 && nanoseconds >= 0 && calls == 3);
    OK(gs_profile_nodes(profile, 0, text, sizeof text, &length));
    CHECK(length == 9 && memcmp(text, "square\0y\0", 10) == 0);
    OK(gs_profile_text(profile, text, sizeof text, &length));
    CHECK(strstr(text, "+ y (Sub)") != NULL);
    FAILS(gs_profile_entry(profile, 1, &nanoseconds, &calls), GS_ERROR_NOT_FOUND, "1 entries");
    FAILS(gs_profile_nodes(profile, -1, text, sizeof text, &length), GS_ERROR_NOT_FOUND, "number -1");
    OK(gs_profile_destroy(profile));
    FAILS(gs_profile_text(profile, NULL, 0, &length), GS_ERROR_INVALID_ID, "a profile");
    return 0;
}
