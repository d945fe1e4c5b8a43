/* Each limit's number means that limit, and binds the calls that it should. */
#include "check.h"

static const char GRAPH[] = "node { name: 'c' op: 'Const' attr { key: 'value' value { tensor { dtype: DT_FLOAT "
                            "tensor_shape { dim { size: 1000 } } float_val: 1 } } } }";

static void refuses_the_model(int32_t limit, int64_t initial, const char *words) {
    gs_state state;
    int64_t value;
    OK(gs_state_create(&state));
    OK(gs_state_limit(state, limit, &value));
    CHECK(value == initial);
    OK(gs_state_set_limit(state, limit, 0));
    if (limit == GS_LIMIT_NESTING)
        FAILS(gs_import_file(state, "tests/data/keras"), GS_ERROR_LIMIT, words);
    else
        FAILS(gs_import_memory(state, GRAPH, sizeof GRAPH - 1), GS_ERROR_LIMIT, words);
    OK(gs_state_set_limit(state, limit, initial));
    OK(gs_import_memory(state, GRAPH, sizeof GRAPH - 1));
    OK(gs_state_destroy(state));
}

static void variables_count_as_memory(void) {
    static const float values[1000];
    gs_state state;
    gs_view value = view_of(values, SHAPE(1000), GS_FLOAT32);
    int64_t used;
    OK(gs_state_create(&state));
    OK(gs_state_set_limit(state, GS_LIMIT_MEMORY, 6000));
    OK(gs_variable_put(state, -1, 0, &value));
    FAILS(gs_variable_put(state, -2, 0, &value), GS_ERROR_LIMIT, "6000 bytes of memory");
    OK(gs_state_memory_used(state, &used));
    CHECK(used >= 4000 && used < 6000);
    OK(gs_variable_drop(state, -1, 0));
    OK(gs_state_memory_used(state, &used));
    CHECK(used == 0);
    FAILS(gs_state_set_limit(state, 6, 1), GS_ERROR_INVALID_ARGUMENT, "GS_LIMIT_");
    FAILS(gs_state_set_limit(state, GS_LIMIT_RANK, GS_MAX_RANK + 1), GS_ERROR_INVALID_ARGUMENT, "at most 32");
    OK(gs_state_destroy(state));
}

int main(void) {
    refuses_the_model(GS_LIMIT_MEMORY, INT64_C(1) << 34, "0 bytes of memory");
    refuses_the_model(GS_LIMIT_FILE_BYTES, INT64_C(1) << 34, "0 bytes a file");
    refuses_the_model(GS_LIMIT_MESSAGE_NESTING, 24, "0 nested messages");
    refuses_the_model(GS_LIMIT_NESTING, 64, "0 nested scopes");
    refuses_the_model(GS_LIMIT_NODES, 1 << 22, "0 nodes");
    refuses_the_model(GS_LIMIT_RANK, GS_MAX_RANK, "0 axes");
    variables_count_as_memory();
    return 0;
}
