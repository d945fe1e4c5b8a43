/* Asks a graph about its nodes, collections and signatures, and uses each thread's default graph. */
#include <pthread.h>

#include "check.h"

static gs_state state;
static char text[64];
static gs_tensor found[16];
static int64_t length, sizes[GS_MAX_RANK];

/* The last three arguments of a call that gives text, tensors or a shape. */
#define TEXT text, sizeof text, &length
#define TENSORS found, 16, &length
#define SIZES sizes, GS_MAX_RANK, &length
#define GIVES_TEXT(call, want) (OK(call), CHECK(length + 1 == sizeof want && memcmp(text, want, sizeof want) == 0))
#define GIVES_ONE(call, want) (OK(call), CHECK(length == 1 && found[0] == (want)))

static void nodes_are_found_and_described(void) {
    gs_tensor x, w, y, same;
    gs_attrs attrs;
    int32_t has, dtype, kind;
    float alpha;
    OK(gs_placeholder(state, "x", GS_FLOAT32, SHAPE(-1, 3), &x));
    OK(gs_variable_create(state, "w", GS_FLOAT32, SHAPE(3, 2), NULL, 1, &w));
    OK(gs_op2(state, "MatMul", x, w, &y));
    OK(gs_attrs_create(&attrs));
    OK(gs_attrs_set_float(attrs, "alpha", 0.5f));
    OK(gs_push_name_scope(state, "net"));
    OK(gs_push_dependencies(state, &x, 1));
    OK(gs_op_named(state, "y", "LeakyRelu", &y, 1, attrs, &same));
    OK(gs_pop_scope(state));
    OK(gs_pop_scope(state));
    OK(gs_attrs_destroy(attrs));
    GIVES_ONE(gs_node_inputs(state, same, TENSORS), y);

    OK(gs_graph_find(state, "net/y:0", &y));
    OK(gs_graph_has(state, "y", &has));
    CHECK(y == same && !has);
    FAILS(gs_graph_find(state, "y", &same), GS_ERROR_NOT_FOUND, "\"y\"");
    GIVES_TEXT(gs_tensor_name(state, y, TEXT), "net/y:0");
    OK(gs_graph_put(state, "y", y));
    GIVES_TEXT(gs_node_name(state, y, TEXT), "y");
    GIVES_TEXT(gs_node_op(state, y, TEXT), "LeakyRelu");
    GIVES_ONE(gs_node_controls(state, y, TENSORS), x);
    GIVES_ONE(gs_node_outputs(state, y, TENSORS), y);
    GIVES_ONE(gs_graph_inputs(state, TENSORS), x);
    GIVES_ONE(gs_graph_outputs(state, TENSORS), y);
    GIVES_ONE(gs_graph_variables(state, TENSORS), w);
    OK(gs_graph_nodes(state, TENSORS));
    CHECK(found[0] == x && found[1] == w && found[length - 1] == y);
    OK(gs_tensor_type(state, y, &dtype, SIZES));
    CHECK(dtype == GS_FLOAT32 && length == 2 && sizes[0] == -1 && sizes[1] == 2);

    GIVES_TEXT(gs_node_attr_list(state, y, TEXT), "alpha\0T\0");
    OK(gs_node_attr_kind(state, y, "alpha", &kind, &length));
    OK(gs_node_attr_floats(state, y, "alpha", &alpha, 1, &length));
    OK(gs_node_attr_ints(state, y, "T", SIZES));
    CHECK(kind == GS_ATTR_FLOAT && alpha == 0.5f && sizes[0] == GS_FLOAT32);
    GIVES_TEXT(gs_node_attr_string(state, w, "shared_name", 0, TEXT), "w");
    OK(gs_node_attr_shape(state, w, "shape", 0, SIZES));
    CHECK(length == 2 && sizes[0] == 3);
    FAILS(gs_node_attr_ints(state, y, "alpha", SIZES), GS_ERROR_INVALID_ARGUMENT, "no integers");

    OK(gs_collection_add(state, "losses", y));
    GIVES_ONE(gs_collection_tensors(state, "losses", TENSORS), y);
    GIVES_ONE(gs_collection_tensors(state, "trainable_variables", TENSORS), w);
    GIVES_TEXT(gs_collection_list(state, TEXT), "losses\0trainable_variables\0variables\0");

    OK(gs_signature_define(state, "serve", (const char *[]){"features"}, LIST(char *, "x"), (const char *[]){"scores"},
                           LIST(char *, "y")));
    GIVES_TEXT(gs_signature_list(state, TEXT), "serve\0");
    GIVES_ONE(gs_signature_tensors(state, "serve", GS_SIGNATURE_INPUTS, TENSORS), x);
    GIVES_TEXT(gs_signature_keys(state, "serve", GS_SIGNATURE_OUTPUTS, TEXT), "scores\0");
    GIVES_TEXT(gs_graph_state_pairs(state, "serve", TEXT), "");
    OK(gs_signature_type(state, "serve", GS_SIGNATURE_OUTPUTS, 0, &dtype, SIZES));
    CHECK(dtype == GS_FLOAT32 && length == 2 && sizes[1] == 2);
    FAILS(gs_signature_keys(state, "other", GS_SIGNATURE_INPUTS, TEXT), GS_ERROR_NOT_FOUND, "\"serve\"");
}

static void *on_another_thread(void *own) {
    gs_tensor node;
    OK(gs_op_named(state, "theirs", "NoOp", NULL, 0, 0, &node));
    OK(gs_default_get(own));
    return NULL;
}

static void threads_keep_their_scopes_and_defaults_apart(void) {
    gs_state mine, theirs, now;
    gs_tensor node;
    pthread_t thread;
    OK(gs_default_get(&mine));
    OK(gs_push_name_scope(state, "mine"));
    CHECK(pthread_create(&thread, NULL, on_another_thread, &theirs) == 0 && pthread_join(thread, NULL) == 0);
    OK(gs_pop_scope(state));
    OK(gs_graph_find(state, "theirs", &node));
    FAILS(gs_graph_size(theirs, &length), GS_ERROR_INVALID_ID, "destroyed");
    OK(gs_default_push(state));
    OK(gs_default_get(&now));
    CHECK(now == state);
    OK(gs_default_pop());
    FAILS(gs_default_pop(), GS_ERROR_INVALID_ARGUMENT, "pushed no");
    OK(gs_default_get(&now));
    CHECK(now == mine);
    OK(gs_default_replace(state));
    OK(gs_default_get(&now));
    CHECK(now == state);
}

int main(void) {
    OK(gs_state_create(&state));
    nodes_are_found_and_described();
    threads_keep_their_scopes_and_defaults_apart();
    OK(gs_state_destroy(state));
    return 0;
}
