/* Models go in from files and from memory, and come out as GraphDefs, checkpoints and SavedModels. */
#include "check.h"

#define NAMES(...) LIST(char *const, __VA_ARGS__)

static gs_state empty(void) {
    gs_state state;
    OK(gs_state_create(&state));
    return state;
}

/* The state computes y = w * x at x = 1, after running `target` if there is one. */
static void check_weights(gs_state state, const char *target, float first, float second) {
    gs_plan plan;
    gs_view y;
    if (target) {
        OK(gs_plan_create(state, &plan));
        OK(gs_plan_target(plan, target));
        OK(gs_plan_run(plan, NULL, 0, NULL, 0));
    }
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_feed(plan, "x"));
    OK(gs_plan_fetch(plan, "y"));
    OK(gs_plan_run(plan, LIST(gs_view, FLOAT(1)), &y, 1));
    CHECK_FLOATS(y, first, second);
}

static void exports(gs_state state) {
    gs_state from_memory = empty(), from_file = empty();
    int64_t bytes, needed;
    OK(gs_export_memory(state, GS_EXPORT_FROZEN, NAMES("y"), NULL, 0, &bytes));
    char *buffer = malloc((size_t)bytes);
    FAILS(gs_export_memory(state, GS_EXPORT_FROZEN, NAMES("y"), buffer, bytes - 1, &needed), GS_ERROR_INVALID_ARGUMENT,
          "the buffer has");
    CHECK(needed == bytes);
    OK(gs_export_memory(state, GS_EXPORT_FROZEN, NAMES("y"), buffer, bytes, &bytes));
    FAILS(gs_import_memory(from_memory, buffer, bytes - 1), GS_ERROR_FORMAT, "cut short");
    OK(gs_import_memory(from_memory, buffer, bytes));
    free(buffer);
    check_weights(from_memory, NULL, 2, 3);

    FAILS(gs_export_file(state, 4, NULL, 0, scratch_path("graph")), GS_ERROR_INVALID_ARGUMENT, "flags");
    FAILS(gs_export_file(state, 0, NULL, 0, scratch_path("absent/graph")), GS_ERROR_IO, "absent");
    OK(gs_export_file(state, GS_EXPORT_TEXT, NULL, 0, scratch_path("graph")));
    OK(gs_import_file(from_file, scratch_path("graph")));
    FAILS(gs_import_file(from_file, scratch_path("graph")), GS_ERROR_ALREADY_EXISTS, "already has a node");
    check_weights(from_file, "w/Assign", 2, 3);
    OK(gs_state_destroy(from_memory));
    OK(gs_state_destroy(from_file));
}

static void checkpoints(gs_state state) {
    OK(gs_save_checkpoint(state, scratch_path("weights")));
    check_weights(state, "step", 3, 4);
    FAILS(gs_restore_checkpoint(state, scratch_path("other")), GS_ERROR_IO, "other.index");
    OK(gs_restore_checkpoint(state, scratch_path("weights")));
    check_weights(state, NULL, 2, 3);
}

static void saved_models(gs_state state) {
    const char *names[] = {"saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"};
    static char contents[3][8192];
    const void *data[] = {contents[0], contents[1], contents[2]};
    int64_t bytes[3];
    gs_state from_memory = empty(), from_folder = empty();

    OK(gs_signature_define(state, "serving_default", (const char *[]){"in"}, NAMES("x"), (const char *[]){"out"},
                           NAMES("y")));
    OK(gs_save_model(state, scratch_path("model")));
    FAILS(gs_import_file_tagged(from_folder, scratch_path("model"), NAMES("train")), GS_ERROR_NOT_FOUND, "\"serve\"");
    OK(gs_import_file_tagged(from_folder, scratch_path("model"), NAMES("serve")));
    check_weights(from_folder, NULL, 2, 3);
    FAILS(gs_import_file(from_folder, scratch_path("model")), GS_ERROR_ALREADY_EXISTS, "already");
    OK(gs_import_file_prefixed(from_folder, scratch_path("model"), "second", NULL, 0));

    for (int i = 0; i < 3; i++) {
        char name[64];
        snprintf(name, sizeof name, "model/%s", names[i]);
        FILE *file = fopen(scratch_path(name), "rb");
        CHECK(file != NULL);
        bytes[i] = (int64_t)fread(contents[i], 1, sizeof contents[i], file);
        fclose(file);
    }
    FAILS(gs_import_memory_files(from_memory, names, data, bytes, 2, NULL, 0), GS_ERROR_IO, "is missing");
    OK(gs_import_memory_files(from_memory, names, data, bytes, 3, NULL, 0));
    check_weights(from_memory, NULL, 2, 3);
    OK(gs_state_destroy(from_memory));
    OK(gs_state_destroy(from_folder));
}

/* A path is UTF-8 on every system. Windows gets it as UTF-16, in which the last of these letters takes two units. */
static void paths_beyond_ascii(gs_state state) {
    const char *folder = scratch_path("mod\xc3\xa8le \xe6\xa8\xa1 \xf0\x9d\x84\x9e");
    gs_state copy = empty();
    OK(gs_save_model(state, folder));
    OK(gs_save_model(state, folder));
    OK(gs_import_file(copy, folder));
    check_weights(copy, NULL, 2, 3);
    OK(gs_state_destroy(copy));
}

int main(void) {
    gs_state state = empty();
    OK(gs_import_file(state, "tests/data/formats/meta/model.meta"));
    exports(state);
    checkpoints(state);
    saved_models(state);
    paths_beyond_ascii(state);
    OK(gs_state_destroy(state));
    return 0;
}
