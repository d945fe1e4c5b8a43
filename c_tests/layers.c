/* Wired layers. */
#include "check.h"

#define WIDTHS(...) LIST(int64_t, __VA_ARGS__)
#define WIRES(...) LIST(gs_connection, __VA_ARGS__)
/* The call, which ends in a buffer, a capacity and a length, gives these bytes. */
#define GIVES(want, call, ...)                                                        \
    do {                                                                              \
        char got[256];                                                                \
        int64_t length;                                                               \
        OK(call(__VA_ARGS__, got, sizeof got, &length));                              \
        CHECK(length == sizeof(want) - 1 && memcmp(got, (want), sizeof(want)) == 0); \
    } while (0)

static gs_plan plan_of(gs_state state, const char *input, const char *output) {
    gs_plan plan;
    OK(gs_plan_create(state, &plan));
    OK(gs_plan_feed(plan, input));
    OK(gs_plan_fetch(plan, output));
    return plan;
}

static void adder(gs_state state) {
    gs_repository layers;
    gs_layer add, sum, reversed, unused = 0;
    gs_attrs attrs;
    OK(gs_repository_create(&layers));
    OK(gs_attrs_create(&attrs));
    FAILS(gs_layer_create("add", "adder", WIDTHS(1), WIDTHS(1), 0, &add), GS_ERROR_UNSUPPORTED, "\"affine\"");
    FAILS(gs_layer_create("add", "tanh", WIDTHS(-1), WIDTHS(1), 0, &add), GS_ERROR_INVALID_ARGUMENT, "negative");
    OK(gs_layer_create("add", "combiner", WIDTHS(1, 1), WIDTHS(1, 1), 0, &add));
    OK(gs_repository_add(layers, add));
    FAILS(gs_repository_add(layers, add), GS_ERROR_ALREADY_EXISTS, "\"add\"");
    FAILS(gs_repository_add(add, layers), GS_ERROR_INVALID_ID, "a repository");
    OK(gs_layer_destroy(add));
    GIVES("add\0", gs_repository_layers, layers);

    const gs_connection wires[] = {{"<input>[1]", "add[1]", 0}, {"add[1]", "<output>[1]", 0}, {"add[2]", "add[2]", 1}};
    FAILS(gs_layer_create_graph("sum", layers, WIDTHS(2), WIDTHS(1), wires, 3, 0, &unused), GS_ERROR_SHAPE,
          "<input>[1] has 2, and add[1] has 1");
    FAILS(gs_layer_create_graph("sum", layers, WIDTHS(1), WIDTHS(1), WIRES({NULL, "add[1]", 0}), 0, &unused),
          GS_ERROR_INVALID_ARGUMENT, "null");
    CHECK(unused == 0);
    OK(gs_layer_create_graph("sum", layers, WIDTHS(1), WIDTHS(1), wires, 3, 0, &sum));
    OK(gs_repository_destroy(layers));
    OK(gs_layer_reversed(sum, &reversed));
    OK(gs_network_add(state, "back", reversed, NULL, 0, 0));
    OK(gs_attrs_set_bool(attrs, "stream", 1));
    OK(gs_attrs_set_float(attrs, "default_activation", 0.5f));
    FAILS(gs_network_add(state, "on", reversed, NULL, 0, attrs), GS_ERROR_GRAPH, "cannot stream");
    OK(gs_network_add(state, "on", sum, NULL, 0, attrs));

    gs_view output;
    OK(gs_plan_run(plan_of(state, "back/input1", "back/output1"), (gs_view[]){FLOATS(SHAPE(4, 1, 1), 1, 2, 3, 4)}, 1,
                   &output, 1));
    CHECK_FLOATS(output, 10, 9, 7, 4);
    gs_plan plan = plan_of(state, "on/input1", "on/output1");
    OK(gs_plan_feed(plan, "on/lengths"));
    gs_view inputs[] = {FLOATS(SHAPE(2, 2, 1), 1, 10, 2, 20), TENSOR(int32_t, GS_INT32, SHAPE(2), 2, 1)};
    OK(gs_plan_run(plan, inputs, 2, &output, 1));
    CHECK_FLOATS(output, 1.5, 10.5, 3.5, 0);
    OK(gs_plan_run(plan, inputs, 2, &output, 1));
    CHECK_FLOATS(output, 4.5, 20.5, 6.5, 0);
    OK(gs_attrs_destroy(attrs));
    OK(gs_layer_destroy(reversed));
    OK(gs_layer_destroy(sum));
}

static void template_with_a_shared_parameter(gs_state state) {
    gs_repository layers;
    gs_layer plain, shared, graph, child, copy;
    gs_parameter weights, found;
    gs_attrs attrs;
    OK(gs_repository_create(&layers));
    OK(gs_layer_create("a", "affine", WIDTHS(2), WIDTHS(1), 0, &plain));
    OK(gs_parameter_create("w", (gs_view[]){FLOATS(SHAPE(2, 1), 10, 1)}, &weights));
    OK(gs_layer_sharing(plain, "a.weights1", weights, &shared));
    OK(gs_repository_add(layers, shared));
    OK(gs_layer_create_graph("g", layers, WIDTHS(2), WIDTHS(1),
                             WIRES({"<input>[1]", "a[1]", 0}, {"a[1]", "<output>[1]", 0}), 1, &graph));
    GIVES("g.a\0", gs_layer_sublayers, graph);
    GIVES("g.a.bias\0w\0", gs_layer_parameters, graph);
    OK(gs_layer_parameter(graph, "w", &found));
    OK(gs_layer_prefixed(graph, "p", &copy));
    GIVES("p.g", gs_layer_id, copy);

    double value;
    int64_t width, count;
    OK(gs_attrs_create(&attrs));
    OK(gs_attrs_set_int(attrs, "colour", 3));
    OK(gs_layer_set_attrs(graph, attrs));
    FAILS(gs_layer_sublayer(graph, "<input>", &child), GS_ERROR_NOT_FOUND, "\"g.a\"");
    OK(gs_layer_sublayer(graph, "g.a", &child));
    OK(gs_layer_attr(child, "colour", &value));
    OK(gs_layer_inputs(child, &width, 1, &count));
    CHECK(value == 3 && width == 2 && count == 1);
    FAILS(gs_repository_get(layers, "b", &child), GS_ERROR_NOT_FOUND, "\"b\"");
    OK(gs_repository_get(layers, "a", &child));
    OK(gs_layer_outputs(child, &width, 1, &count));
    CHECK(width == 1 && count == 1);
    FAILS(gs_network_add(state, "net", graph, NULL, 0, attrs), GS_ERROR_INVALID_ARGUMENT, "colour");

    gs_tensor x, doubled;
    gs_view output;
    OK(gs_placeholder(state, "x", GS_FLOAT32, (int64_t[]){-1, 1, 2}, 3, &x));
    OK(gs_op2(state, "AddV2", x, x, &doubled));
    OK(gs_network_add(state, "net", graph, &doubled, 1, 0));
    OK(gs_plan_run(plan_of(state, "x", "net/output1"), (gs_view[]){FLOATS(SHAPE(1, 1, 2), 1, 2)}, 1, &output, 1));
    CHECK_FLOATS(output, 24);

    const gs_layer all[] = {plain, shared, graph, child, copy};
    for (int i = 0; i < 5; i++) OK(gs_layer_destroy(all[i]));
    OK(gs_parameter_destroy(weights));
    OK(gs_parameter_destroy(found));
    OK(gs_attrs_destroy(attrs));
    OK(gs_repository_destroy(layers));
}

static void scope_as_a_layer(gs_state state) {
    gs_layer layer;
    gs_view output;
    OK(gs_scope_register(state, 1));
    OK(gs_scope_attach_op(state, 1, 10, "Square", LIST(gs_arg, {0, 0}), 0));
    OK(gs_layer_create_scope("square", state, 1, WIDTHS(2), WIDTHS(2), &layer));
    OK(gs_network_add(state, "s", layer, NULL, 0, 0));
    OK(gs_plan_run(plan_of(state, "s/input1", "s/output1"), (gs_view[]){FLOATS(SHAPE(1, 1, 2), 3, 4)}, 1, &output, 1));
    CHECK_FLOATS(output, 9, 16);
    OK(gs_layer_destroy(layer));
}

int main(void) {
    gs_state state;
    OK(gs_state_create(&state));
    adder(state);
    template_with_a_shared_parameter(state);
    scope_as_a_layer(state);
    OK(gs_state_destroy(state));
    return 0;
}
