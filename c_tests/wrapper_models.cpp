// The C++ layer: discovery, files, training, profiles, pictures, layers and custom ops.
#include <fstream>
#include <sstream>

#include "check.hpp"

using gs::Names;

static std::string scratch(const std::string &name) { return std::getenv("GRAPHSTATE_SCRATCH") + ("/" + name); }

static std::string read_file(const std::string &path) {
    std::ostringstream bytes;
    bytes << std::ifstream(path, std::ios::binary).rdbuf();
    return bytes.str();
}

static Names names(const gs::Tensors &tensors) {
    Names names;
    for (gs::Tensor tensor : tensors) names.push_back(tensor.node_name());
    return names;
}

static void a_model_says_what_it_has() {
    gs::State state;
    state.import_memory(read_file("examples_c/models/adder.onnx"));
    CHECK(state.signature_names() == Names{"serving_default"});
    gs::Signature signature = state.signature();
    const gs::Port &bits = signature.inputs.at(0);
    CHECK(bits.key == "bits" && bits.type.dtype == GS_FLOAT32 && bits.type.shape == gs::Shape({-1, 2}));
    CHECK(bits.tensor.op() == "Placeholder" && signature.outputs.at(1).key == "sum");
    std::vector<gs::StatePair> pairs = state.state_pairs();
    CHECK(pairs.size() == 1 && pairs[0].output == "hn" && pairs[0].input == "h");
    CHECK((names(state.inputs()) == Names{"bits", "h"} && state.has_tensor("hn") && !state.has_tensor("cn")));
    CHECK(state.size() == gs::detail::count(state.nodes()) && state.outputs().at(0).name() == "sum");
    THROWS(GS_ERROR_NOT_FOUND, state.signature("other"));

    state.import_file("examples_c/models/adder", {"serve"}, "other");
    CHECK(state.signature("other/serving_default").inputs.size() == 1 && !state.variables().empty());
    CHECK(state.memory_used() > 0 && state.limit(GS_LIMIT_RANK) == GS_MAX_RANK && !gs::version().empty());
}

static void a_node_has_its_attributes_and_edges() {
    gs::State state;
    gs::Tensor x = state.ones<float>({1, 2, 2, 1}).rename("x"), first = state.zeros<int>({}).rename("first");
    gs::Dependencies after(state, {first});
    gs::Attrs attrs;
    attrs.set("ksize", {1, 2, 2, 1}).set_ints("strides", {1, 1, 1, 1}).set("padding", "VALID");
    gs::Tensor pool = state.op("MaxPool", {x}, attrs);
    CHECK(names(pool.inputs()) == Names{"x"} && names(pool.controls()) == Names{"first"});
    CHECK((pool.attr_ints("ksize") == std::vector<int64_t>{1, 2, 2, 1} && pool.attr_string("padding") == "VALID"));
    CHECK(pool.attr_kind("ksize").kind == GS_ATTR_LIST + GS_ATTR_INT && pool.attr_names().size() >= 3);
    gs::Tensor buckets = state.op("Bucketize", {x}, gs::Attrs().set_floats("boundaries", {0.5f, 2}));
    CHECK((buckets.attr_floats("boundaries") == Floats{0.5f, 2} && buckets.value<int>() == std::vector(4, 1)));
    CHECK(state.placeholder<float>("p", {-1}).attr_shape("shape") == gs::Shape{-1});
    THROWS(GS_ERROR_DTYPE, buckets.value<float>());
}

static void eager_ops_and_cases_compute() {
    gs::State state;
    state.set_eager();
    gs::Tensor eye = state.eye<float>(2, 2);
    int64_t size = state.size();
    auto times = [&](double factor) { return [=] { return gs::Tensors{eye * factor}; }; };
    gs::Tensor chosen = state.switch_case(state.constant(gs::scalar(1)), {times(2), times(3), times(4)})[0];
    CHECK((state.is_eager() && embedding_lookup(chosen, state.constant(gs::scalar(1))).value<float>() == Floats{0, 3}));
    state.rewind(size);
    CHECK((state.size() == size && dropout(eye, eye.like(0)).value<float>() == Floats{1, 0, 0, 1}));
    state.reset_graph();
    CHECK(state.size() == 0);
}

static void a_model_is_trained_and_saved() {
    gs::State state;
    gs::Tensor x = state.placeholder<float>("x");
    gs::Tensor w = [&] {
        gs::VariableScope scope(state, "line", false, gs_initialiser{GS_INIT_FILL, 1, 0, 0, 0});
        return state.variable<float>("w", {});
    }();
    gs::Tensor y = (w * x).rename("y"), loss = pow(y - 6, 2), step = state.global_step();
    gs::Tensor slope = gs::gradients({loss}, {w})[0], clipped = gs::clip(GS_CLIP_VALUE, 4, {slope})[0];
    gs::Optimiser descent(GS_OPTIMISER_GRADIENT_DESCENT, gs::exponential_decay(x.like(0.125), step, 1, 0.5));
    descent.step = step.id();
    gs::Tensor whole_step = descent.minimise(loss), clipped_step = descent.apply({clipped}, {w});
    state.initialise();
    CHECK(floats(state.plan({x}, {slope}, {clipped_step}).run({gs::scalar(2.0f)})) == Floats{-16});
    CHECK(state.get<float>("line/w") == Floats{1.5});
    state.plan({x}, {}, {state.group({whole_step})}).run({gs::scalar(2.0f)});
    CHECK(state.get<float>("line/w") == Floats{2.25} && state.type_of("global_step").dtype == GS_INT64);
    CHECK(names(state.collection("trainable_variables")) == Names{"line/w"});

    state.define_signature("serving_default", {{"in", x}}, {{"out", y}});
    state.save_model(scratch("line"));
    std::map<std::string, std::string> files;
    for (const char *name : {"saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"})
        files[name] = read_file(scratch("line/") + name);
    gs::State saved, frozen;
    saved.import_files({files.begin(), files.end()});
    gs::Plan plan = saved.plan();
    CHECK(floats(plan.use_signature("serving_default").feed("in").fetch("out").run({gs::scalar(4.0f)})) == Floats{9});
    state.export_file(scratch("line.pb"), GS_EXPORT_FROZEN, {"y"});
    CHECK(state.export_memory(GS_EXPORT_FROZEN, {"y"}) == read_file(scratch("line.pb")));
    frozen.import_memory(read_file(scratch("line.pb")), "old");
    CHECK(floats(frozen.plan().feed("old/x").fetch("old/y").run({gs::scalar(4.0f)})) == Floats{9});
    state.initialise({w});
    CHECK(state.get<float>("line/w") == Floats{1});
}

static void a_plan_is_profiled_and_drawn() {
    gs::State state;
    gs::Tensor x = state.placeholder<float>("x", {2});
    gs::Plan plan = state.plan({x}, {tanh(x).rename("y")});
    plan.set_profiled().run({gs::view(Floats{0, 1})}).run({gs::view(Floats{0, 1})});
    gs::Profile profile = plan.profile();
    std::vector<gs::Profile::Entry> entries = profile.entries();
    auto is_y = [](const gs::Profile::Entry &entry) { return entry.nodes == Names{"y"} && entry.calls == 2; };
    CHECK(std::any_of(entries.begin(), entries.end(), is_y));
    CHECK(profile.text().find("Tanh") != std::string::npos);
    CHECK(plan.picture(1).text(GS_PICTURE_DOT).find("Tanh") != std::string::npos);
    CHECK(plan.picture_of_run({gs::view(Floats{0, 1})}).text(GS_PICTURE_DOT).find("0.76") != std::string::npos);
    gs::Picture picture = state.picture({"y"}).cut(1);
    picture.write_file(GS_PICTURE_GRAPHML, scratch("y.graphml"));
    CHECK(picture.text(GS_PICTURE_GRAPHML) == read_file(scratch("y.graphml")));
}

static void scopes_and_variables_are_listed() {
    gs::State state;
    const gs_arg total{-1, 0};
    gs::Scope inner = state.scope(1), outer = state.scope(2);
    inner.define_return(11, {inner.attach(10, "Add", {{0, 0}, total})});
    outer.define_return(21, {outer.attach_scope(20, inner, {{0, 0}})});
    outer.keep(20);
    state.put(total, gs::scalar(5));
    state.set_name(total, "total");
    CHECK(state.name_of(total) == "total" && state.variable_names() == Names{"total"} && state.totals().bytes == 4);
    CHECK(state.variable_keys().at(0).id == -1 && state.type_of(total).shape == gs::Shape{});
    state.plan_scope(outer).run({gs::scalar(2)});
    CHECK((state.get<int>(gs_arg{20, 0}) == std::vector{7} && outer.nodes() == std::vector{20, 21}));
    CHECK(outer.op_of(20) == "scope" && state.scopes().size() == 2 && state.has_scope(2) && !state.has_scope(3));
    state.drop("total");
    CHECK(!state.has(total) && !state.has("total"));
}

static void layers_are_wired() {
    gs::Parameter doubling("doubling", gs::view(Floats{2}));
    gs::Repository layers;
    layers.add(gs::Layer("add", "combiner", {1, 1}, {1, 1}));
    layers.add(gs::Layer("gain", "window", {1}, {1}).sharing("gain.window", doubling));
    gs::Layer sum = layers.wire("sum", {1}, {1},
                                {{"<input>[1]", "add[1]", 0},
                                 {"add[2]", "add[2]", 1},
                                 {"add[1]", "gain[1]", 0},
                                 {"gain[1]", "<output>[1]", 0}});
    CHECK((sum.sublayers() == layers.layers() && sum.parameters() == Names{"doubling"}));
    CHECK((sum.sublayer("add").inputs() == gs::Widths{1, 1} && layers.get("gain").outputs() == gs::Widths{1}));
    sum.set_attrs(gs::Attrs().set("dropout_rate", 0.25));
    CHECK(sum.sublayer("add").attr("dropout_rate") == 0.25 && sum.prefixed("a").name() == "a.sum");
    gs::State state;
    state.add_network("back", sum.reversed());
    gs::Plan plan = state.plan();
    plan.feed("back/input1").fetch("back/output1").run({gs::view(Floats{1, 2, 3}, {3, 1, 1})});
    CHECK((floats(plan) == Floats{12, 10, 6}));
}

static void a_custom_op_may_throw() {
    gs::register_op(
        "Root", 1, 1, [](const gs_view *, int64_t) { return gs::TensorType{GS_FLOAT32, gs::Shape{}}; },
        [](const gs_view *inputs, const gs_view *, void *const *buffers) {
            float x = gs::View<const float>(inputs[0])[0];
            if (x < 0) throw std::domain_error("negative");
            *static_cast<float *>(buffers[0]) = std::sqrt(x);
        });
    gs::State state;
    gs::Tensor x = state.placeholder<float>("x");
    gs::Plan plan = state.plan({x}, {x.apply("Root")});
    CHECK(floats(plan.run({gs::scalar(9.0f)})) == Floats{3});
    THROWS(GS_ERROR_FAILED, plan.run({gs::scalar(-1.0f)}));
}

int main() {
    a_model_says_what_it_has();
    a_node_has_its_attributes_and_edges();
    eager_ops_and_cases_compute();
    a_model_is_trained_and_saved();
    a_plan_is_profiled_and_drawn();
    scopes_and_variables_are_listed();
    layers_are_wired();
    a_custom_op_may_throw();
}
