/* Valid arguments for every function in the header, chosen by each parameter's type and name. */
#ifndef GRAPHSTATE_VALID_CALLS_H
#define GRAPHSTATE_VALID_CALLS_H

#include "scope.h"

typedef struct {
    const char *type, *name;
} parameter;

enum { ROOM = 1 << 14, PATH = 4096 };

/* One object of each kind. `x`, `w` and `y` are float32 of shape [1]: a placeholder, a variable and their product. */
typedef struct {
    gs_state state;
    gs_plan plan;
    gs_attrs attrs;
    gs_layer layer;
    gs_repository repository;
    gs_parameter parameter;
    gs_picture picture;
    gs_profile profile;
    gs_tensor x, w, y, rate, step, flag, leaky;
} objects;

static objects live;
static const float ONE[] = {1};
static const int64_t SIZES[] = {1};
static const gs_view VIEW = {ONE, SIZES, 1, GS_FLOAT32};
static const gs_connection WIRES[] = {{"<input>[1]", "a[1]", 0}, {"a[1]", "<output>[1]", 0}};
static const char GRAPH[] = "node { name: 'other' op: 'NoOp' }";
static char graph_path[PATH], model_path[PATH], checkpoint_path[PATH], new_path[PATH], folder_path[PATH];
static char model_bytes[ROOM], op_name[32];
static int64_t model_size;

static void create_graph(objects *it) {
    OK(gs_placeholder(state, "x", GS_FLOAT32, SIZES, 1, &it->x));
    OK(gs_variable_create_from(state, "w", &VIEW, 1, &it->w));
    OK(gs_op_named(state, "y", "Mul", LIST(gs_tensor, it->x, it->w), 0, &it->y));
    OK(gs_op1(state, "LeakyRelu", it->y, &it->leaky));
    OK(gs_scalar(state, GS_FLOAT32, 0.5, &it->rate));
    OK(gs_scalar(state, GS_INT32, 0, &it->step));
    OK(gs_scalar(state, GS_BOOL, 0, &it->flag));
    OK(gs_variable_put_named(state, "w", &VIEW));
    OK(gs_signature_define(state, "w", (const char *[]){"x"}, LIST(char *, "x"), (const char *[]){"y"},
                           LIST(char *, "y")));
}

/* It feeds `x`, fetches `y` and carries `w`. */
static void create_plan(objects *it) {
    gs_tensor update;
    gs_view out;
    OK(gs_assign_add(state, it->w, it->x, &update));
    OK(gs_plan_create(state, &it->plan));
    OK(gs_plan_feed(it->plan, "x"));
    OK(gs_plan_fetch(it->plan, "y"));
    OK(gs_plan_target_node(it->plan, update));
    OK(gs_plan_set_profiled(it->plan, 1));
    OK(gs_plan_run(it->plan, &VIEW, 1, &out, 1));
}

/* It takes the other plan's place, and streams `x` to `y`. */
static void create_streamed_plan(objects *it) {
    gs_view out;
    OK(gs_plan_create(state, &it->plan));
    OK(gs_plan_feed(it->plan, "x"));
    OK(gs_plan_fetch(it->plan, "y"));
    OK(gs_plan_stream(it->plan, "x", 0));
    OK(gs_plan_run(it->plan, &VIEW, 1, &out, 1));
}

/* The graph layer holds the layer `a` of the repository. */
static void create_layers(objects *it) {
    gs_layer bias;
    gs_attrs attrs;
    OK(gs_repository_create(&it->repository));
    OK(gs_layer_create("a", "bias", SIZES, 1, SIZES, 1, 0, &bias));
    OK(gs_repository_add(it->repository, bias));
    OK(gs_layer_create_graph("g", it->repository, SIZES, 1, SIZES, 1, WIRES, 2, 0, &it->layer));
    OK(gs_parameter_create("p", &VIEW, &it->parameter));
    OK(gs_attrs_create(&attrs));
    OK(gs_attrs_set_int(attrs, "w", 1));
    OK(gs_layer_set_attrs(it->layer, attrs));
    OK(gs_attrs_destroy(attrs));
    OK(gs_layer_destroy(bias));
}

static objects create_objects(void) {
    objects it;
    OK(gs_state_create(&state));
    it.state = state;
    create_graph(&it);
    create_plan(&it);
    create_layers(&it);
    SCOPE(1);
    OP(1, 1, "Less", {0, 0}, {0, 0});
    SCOPE(2);
    OP(2, 2, "Neg", {0, 0});
    SCOPE(3);
    put(-1, VIEW);
    OK(gs_attrs_create(&it.attrs));
    OK(gs_picture_of_plan(it.plan, 1, &it.picture));
    OK(gs_profile_create(it.plan, &it.profile));
    return it;
}

/* A call under test may have destroyed any one of them, so the statuses are of no concern. */
static void destroy_objects(const objects *it) {
    gs_state_destroy(it->state);
    gs_attrs_destroy(it->attrs);
    gs_layer_destroy(it->layer);
    gs_repository_destroy(it->repository);
    gs_parameter_destroy(it->parameter);
    gs_picture_destroy(it->picture);
    gs_profile_destroy(it->profile);
}

/* Writes the files that calls read: a GraphDef, a checkpoint of `w`, and a SavedModel of that GraphDef. */
static void create_files(void) {
    objects it = create_objects();
    strcpy(graph_path, scratch_file("graph.pbtxt", GRAPH));
    strcpy(model_path, scratch_path("model"));
    strcpy(new_path, scratch_path("new"));
    strcpy(folder_path, scratch_path("folder"));
    strcpy(checkpoint_path, scratch_path("checkpoint"));
    OK(gs_save_checkpoint(state, checkpoint_path));
    OK(gs_graph_reset(state));
    OK(gs_import_file(state, graph_path));
    OK(gs_save_model(state, model_path));
    FILE *file = fopen(scratch_path("model/saved_model.pb"), "rb");
    CHECK(file != NULL);
    model_size = (int64_t)fread(model_bytes, 1, sizeof model_bytes, file);
    fclose(file);
    destroy_objects(&it);
}

/* Whether the word matches the pattern, in which a star stands for any text. */
static int fits(const char *pattern, const char *word) {
    if (*pattern == '*') return fits(pattern + 1, word) || (*word && fits(pattern, word + 1));
    return *pattern == *word && (*word == 0 || fits(pattern + 1, word + 1));
}

/* Whether the word matches one of the patterns, which spaces separate. */
static int matches(const char *patterns, const char *word) {
    char pattern[64];
    for (int used; sscanf(patterns, "%63s%n", pattern, &used) == 1; patterns += used)
        if (fits(pattern, word)) return 1;
    return 0;
}

/* Makes `live` anew, and opens what the function ends or continues. */
static void prepare_for(const char *function) {
    static int ops;
    gs_tensor variable;
    destroy_objects(&live);
    live = create_objects();
    snprintf(op_name, sizeof op_name, "Op%d", ops++);
    if (matches("gs_stream_finish gs_stream_timing", function)) create_streamed_plan(&live);
    if (matches("gs_pop_scope", function)) OK(gs_push_name_scope(state, "open"));
    if (matches("gs_default_pop", function)) OK(gs_default_push(state));
    if (matches("gs_while_condition gs_block_*", function)) OK(gs_while_begin(state, &live.x, 1, &variable));
    if (matches("gs_block_end", function)) OK(gs_while_condition(state, live.flag));
    if (matches("gs_branch_next", function)) OK(gs_cond_begin(state, live.flag));
}

static int32_t no_shape(void *user, const gs_view *inputs, int64_t output, int32_t *dtype, int64_t *sizes,
                        int32_t *rank) {
    return (void)user, (void)inputs, (void)output, (void)dtype, (void)sizes, (void)rank, 1;
}

static int32_t no_result(void *user, const gs_view *inputs, const gs_view *outputs, void *const *buffers) {
    return (void)user, (void)inputs, (void)outputs, (void)buffers, 1;
}

/* Sets `value` from the first row that fits the parameter, and tells whether one does. */
static int valid_argument(const char *function, parameter wanted, intptr_t *value) {
    static int64_t room[ROOM];
    static const char *const x[] = {"x"}, *const y[] = {"y"}, *const serve[] = {"serve"};
    static const char *const model_name[] = {"saved_model.pb"};
    static const void *const model_data[] = {model_bytes};
    static const int32_t numbers[] = {1, 2};
    static const gs_arg args[] = {{0, 0}};
    static const gs_view output = {room, SIZES, 1, GS_FLOAT32};
    static gs_initialiser initialiser;
    static gs_optimiser optimiser;
    initialiser = (gs_initialiser){.kind = GS_INIT_TENSOR, .tensor = live.w};
    OK(gs_optimiser_init(GS_OPTIMISER_ADAM, live.rate, &optimiser));
#define ROW(functions, type, names, value)                                                                             \
    { functions, #type, names, (intptr_t)(value) }
    const struct {
        const char *functions, *type, *names;
        intptr_t value;
    } rows[] = {
        ROW("gs_state_create_with_id", gs_state, "state", 117),
        ROW("*", gs_state, "*", live.state),
        ROW("*", gs_plan, "*", live.plan),
        ROW("*", gs_attrs, "*", live.attrs),
        ROW("*", gs_layer, "*", live.layer),
        ROW("*", gs_repository, "*", live.repository),
        ROW("*", gs_parameter, "*", live.parameter),
        ROW("*", gs_picture, "*", live.picture),
        ROW("*", gs_profile, "*", live.profile),

        ROW("gs_node_attr_floats", gs_tensor, "node", live.leaky),
        ROW("gs_node_attr_* gs_tensor_copy", gs_tensor, "*", live.w),
        ROW("*", gs_tensor, "variable", live.w),
        ROW("*", gs_tensor, "rate", live.rate),
        ROW("*", gs_tensor, "step index ids", live.step),
        ROW("*", gs_tensor, "condition", live.flag),
        ROW("*", gs_tensor, "*", live.y),
        ROW("*", const gs_tensor *, "variables xs", &live.w),
        ROW("*", const gs_tensor *, "*", &live.y),

        ROW("gs_op_register", const char *, "name", op_name),
        ROW("gs_graph_state_pairs", const char *, "signature", "w"),
        ROW("gs_node_attr_floats", const char *, "name", "alpha"),
        ROW("gs_node_attr_string", const char *, "name", "shared_name"),
        ROW("gs_node_attr_shape", const char *, "name", "shape"),
        ROW("gs_node_attr_*", const char *, "name", "dtype"),
        ROW("gs_variable_create* gs_variable_set_name *_define gs_network_add", const char *, "name", "new"),
        ROW("*", const char *, "name value", "w"),
        ROW("gs_op2", const char *, "op", "Add"),
        ROW("*", const char *, "op", "Neg"),
        ROW("gs_layer_parameter gs_layer_sharing", const char *, "id", "a.bias"),
        ROW("gs_layer_sublayer gs_repository_get", const char *, "id", "a"),
        ROW("gs_layer_* gs_parameter_*", const char *, "id prefix", "new"),
        ROW("*", const char *, "kind", "tanh"),
        ROW("*", const char *, "output", "y"),
        ROW("*", const char *, "input", "w"),
        ROW("*", const char *, "feed", "x"),
        ROW("gs_import_file", const char *, "path", graph_path),
        ROW("gs_import_file_*", const char *, "path", model_path),
        ROW("*", const char *, "name_prefix", "second"),
        ROW("*", const char *, "path", new_path),
        ROW("*", const char *, "prefix", checkpoint_path),
        ROW("*", const char *, "folder", folder_path),
        ROW("*", const char *const *, "tags", serve),
        ROW("*", const char *const *, "names", model_name),
        ROW("*", const char *const *, "inputs *_keys values", x),
        ROW("*", const char *const *, "outputs fetches", y),

        ROW("*", const gs_view *, "outputs", &output),
        ROW("*", const gs_view *, "*", &VIEW),
        ROW("*", const gs_arg *, "args", args),
        ROW("*", const gs_connection *, "connections", WIRES),
        ROW("*", const gs_initialiser *, "initialiser", &initialiser),
        ROW("*", const gs_optimiser *, "optimiser", &optimiser),
        ROW("*", const void *, "data", GRAPH),
        ROW("*", const void *const *, "data", model_data),
        ROW("*", const int64_t *, "bytes", &model_size),
        ROW("*", const int64_t *, "shape sizes values *_widths", SIZES),
        ROW("*", const int32_t *, "values ranks scopes", numbers),
        ROW("*", const float *, "values", ONE),
        ROW("*", gs_shape_rule, "*", no_shape),
        ROW("*", gs_compute, "*", no_result),

        ROW("gs_import_memory gs_import_memory_prefixed", int64_t, "bytes", sizeof GRAPH - 1),
        ROW("gs_graph_rewind", int64_t, "size", 8),
        ROW("*", int64_t, "capacity bytes", ROOM),
        ROW("*", int64_t, "scope_count connection_count", 2),
        ROW("*", int64_t, "index output", 0),
        ROW("*", int64_t, "*count rows columns depth steps trips microseconds seed value", 1),
        ROW("gs_scope_register", int32_t, "scope", 4),
        ROW("gs_scope_attach_* gs_scope_define_return", int32_t, "scope node", 3),
        ROW("*", int32_t, "*scope body inner node", 2),
        ROW("*", int32_t, "id", -1),
        ROW("*", int32_t, "axis index logic op_type", 0),
        ROW("*", int32_t, "cond rank count dtype kind format flags side limit op_number value", 1),
        ROW("*", int32_t, "on trainable reuse prefixed profiled keep staircase", 1),
        ROW("*", float, "*", 1),
        ROW("*", double, "*", 1),
    };
#undef ROW
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        if (strcmp(rows[i].type, wanted.type) != 0) continue;
        if (!matches(rows[i].functions, function) || !matches(rows[i].names, wanted.name)) continue;
        *value = rows[i].value;
        return 1;
    }
    /* Any pointer that is not const is the place for a result. */
    *value = (intptr_t)room;
    return strchr(wanted.type, '*') != NULL && strstr(wanted.type, "const") == NULL;
}

#endif
