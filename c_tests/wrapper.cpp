// The C++ layer: ownership, exceptions, views, and graphs from operators.
#include <array>

#include "check.hpp"

static_assert(gs::dtype_of<const long long>() == GS_INT64 && gs::dtype_of<uint16_t>() == GS_UINT16);
static_assert(gs::dtype_of<int8_t>() == GS_INT8 && gs::dtype_of<unsigned>() == GS_UINT32);
static_assert(!std::is_copy_constructible_v<gs::State> && !std::is_copy_assignable_v<gs::Plan>);
static_assert(std::is_nothrow_move_constructible_v<gs::Plan> && std::is_move_assignable_v<gs::State>);

static void handles_own_their_ids() {
    int64_t id;
    gs::State kept;
    gs_state replaced = kept.id(), moved;
    gs::Plan orphan = kept.plan();
    {
        gs::State state;
        moved = state.id();
        kept = std::move(state);
    }
    CHECK(gs_state_id(replaced, &id) == GS_ERROR_INVALID_ID);
    CHECK(gs_state_id(moved, &id) == GS_OK && kept.id() == moved);
    THROWS(GS_ERROR_INVALID_ID, orphan.run());
    gs_plan ended = kept.plan().id();
    CHECK(gs_plan_cancel(ended) == GS_ERROR_INVALID_ID);
}

static void limits_and_budgets_end_runs() {
    gs::State state;
    gs::Tensor x = state.placeholder<float>("x", {-1});
    gs::Plan plan = state.plan({x}, {x + 1});
    state.set_limit(GS_LIMIT_MEMORY, 1000);
    THROWS(GS_ERROR_LIMIT, plan.run({gs::view(Floats(1000))}));
    THROWS(GS_ERROR_INVALID_ARGUMENT, plan.set_budget(-1));
    CHECK(floats(plan.set_budget(5).run({gs::view(Floats{1})})) == Floats{2});
}

static void operators_build_a_graph() {
    gs::State state;
    gs::Tensor x = state.placeholder<float>("x", {-1}), n = state.placeholder<int>("n");
    gs::Tensors results = {(x + 1) * x - 6 / x,
                           -pow(x, 2),
                           maximum(x, 2.5),
                           (x > 2 || !(x != 1)).cast(GS_FLOAT32),
                           (x >= 2 && x <= 2).cast(GS_FLOAT32),
                           n / 2,
                           n % 4 == -3};
    CHECK(results[0].shape() == gs::Shape{-1} && results[6].dtype() == GS_BOOL);
    gs::Plan plan = state.plan({x, n}, results);
    plan.run({gs::view(Floats{1, 2, 3}), gs::scalar(-7)});
    CHECK((floats(plan, 0) == Floats{-4, 3, 10} && floats(plan, 1) == Floats{-1, -4, -9}));
    CHECK((floats(plan, 2) == Floats{2.5, 2.5, 3} && floats(plan, 3) == Floats{1, 0, 1}));
    CHECK((floats(plan, 4) == Floats{0, 1, 0} && plan.output<int>(5)[0] == -3 && plan.output<bool>(6)[0]));
    THROWS(GS_ERROR_DTYPE, plan.output<double>());
    THROWS(GS_ERROR_DTYPE, n * 0.5);
    THROWS(GS_ERROR_DTYPE, n * x);
    THROWS(GS_ERROR_DTYPE, plan.run({gs::scalar(1.0), gs::scalar(1)}));
    THROWS(GS_ERROR_INVALID_ARGUMENT, plan.output<float>());
    THROWS(GS_ERROR_SHAPE, gs::view(Floats{1, 2, 3}, {2, 2}));
}

static void ops_take_attributes_and_names() {
    gs::State state;
    const float values[] = {1, 2, 3, 4};
    gs::Tensor x = state.constant(gs::view(values, {2, 2}), "x");
    {
        gs::NameScope scope(state, "layer");
        state.op("MatMul", {x, x}, gs::Attrs().set("transpose_b", true), "gram");
    }
    gs::Tensor rows = state.op("Unpack", {state.find("layer/gram")}, gs::Attrs().set("num", 2), "rows");
    CHECK(rows.output(1).name() == "rows:1");
    gs::Tensor leaky = state.op("LeakyRelu", {-x}, gs::Attrs().set("alpha", 0.5));
    gs::Plan plan = state.plan({}, {rows.output(1), leaky});
    CHECK((floats(plan.run()) == Floats{11, 25} && floats(plan, 1) == Floats{-0.5, -1, -1.5, -2}));
}

static void a_block_that_throws_is_dropped() {
    gs::State state;
    gs::Tensor x = state.placeholder<float>("x");
    auto small = [](const gs::Tensors &v) { return v[0] < 100; };
    THROWS(GS_ERROR_UNSUPPORTED, state.while_loop({x}, small, [](auto &v) { return gs::Tensors{v[0].apply("Frob")}; }));
    gs::Tensor grown = state.while_loop({x}, small, [&](auto &v) {
        return state.cond(
            v[0] < 10, [&] { return gs::Tensors{v[0] * x}; }, [&] { return gs::Tensors{v[0] + 50}; });
    })[0];
    gs::Plan plan = state.plan({x}, {grown});
    CHECK(floats(plan.run({gs::scalar(3.0f)})) == Floats{127});
}

static void forks_have_their_own_variables() {
    gs::State state;
    gs::Tensor total = state.variable("total", gs::scalar(1.0f));
    std::string doubling = total.assign_add(total).name();
    state.initialise();
    gs::State fork = state.fork();
    fork.plan().target(doubling).run().run();
    CHECK(fork.get<float>("total") == Floats{4} && state.get<float>("total") == Floats{1});
    THROWS(GS_ERROR_DTYPE, state.get<int>("total"));
    state.put(gs_arg{-1, 0}, gs::view(std::array{true, false}));
    CHECK((state.get<bool>(gs_arg{-1, 0}) == std::vector{true, false}));
}

static void outputs_are_lent_or_copied() {
    gs::State state;
    gs::Scope step = state.scope(1);
    step.define_return(2, {{0, 1}, step.attach(1, "Add", {{0, 0}, {0, 1}})});
    gs::Plan plan = state.plan_scope(step, 2);
    plan.run({gs::scalar(0), gs::scalar(1)});
    for (int trip = 1; trip < 9; trip++) plan.run(plan.outputs().data(), 2);
    int a = 0, b = 0;
    plan.run_into({plan.output<int>(0), plan.output<int>(1)}, {gs::scalar(a), gs::scalar(b)});
    CHECK(a == 55 && b == 89 && step.size() == 2);
}

static void strings_are_fed_fetched_and_kept() {
    using Texts = std::vector<std::string>;
    gs::State state;
    gs::Tensor x = state.placeholder<gs_string>("x", {-1});
    gs::Plan plan = state.plan({x}, {x + state.constant(gs::scalar(gs::string("!")))});
    Texts words = {"a", "", std::string("b\0c", 3)};
    plan.run({gs::view(gs::strings(words))});
    CHECK(gs::text(plan.output<gs_string>()[1]) == "!");
    state.put("words", plan.outputs()[0]);
    CHECK((state.get<std::string>("words") == Texts{"a!", "!", std::string("b\0c!", 4)}));
    THROWS(GS_ERROR_DTYPE, plan.output<float>());
}

static void outputs_are_fed_back() {
    gs::State state;
    gs::Tensor x = state.placeholder<float>("x", {2}), total = state.placeholder<float>("total", {2});
    gs::Plan plan = state.plan({x}, {x + total});
    plan.feed_back((x + total).name(), "total");
    CHECK(plan.prepare({gs::type<float>({2})}).is_allocation_free);
    plan.run({gs::view(Floats{1, 2})}).run({gs::view(Floats{1, 2})});
    CHECK((plan.stream_state() == std::vector<std::string>{"total:0"} && plan.get<float>("total:0") == Floats{2, 4}));
    CHECK((floats(plan.put("total:0", gs::view(Floats{10, 20})).run({gs::view(Floats{1, 2})})) == Floats{11, 22}));
    CHECK((floats(plan.reset().run({gs::view(Floats{1, 2})})) == Floats{1, 2}));
    plan.prepare({gs::type<float>({2})});
    THROWS(GS_ERROR_INVALID_ARGUMENT, plan.output<float>());
}

static void a_cache_grows_to_its_greatest_shape() {
    gs::State state;
    gs::Tensor x = state.placeholder<float>("x", {-1}), past = state.placeholder<float>("past", {-1});
    gs::Tensor present = state.op("ConcatV2", {past, x, state.constant(gs::scalar(0))});
    gs::Plan plan = state.plan({x}, {present});
    plan.feed_back(present.name(), "past", gs::view(Floats{7})).set_greatest_shape("past:0", {8});
    CHECK(plan.prepare_up_to({gs::type<float>({2})}).is_allocation_free);
    CHECK((floats(plan.run({gs::view(Floats{1, 2})}).run({gs::view(Floats{3})})) == Floats{7, 1, 2, 3}));
}

static void a_sequence_runs_in_chunks() {
    gs::State state;
    state.import_file("examples_c/models/amplifier.onnx");
    gs::Plan plan = state.plan();
    Floats whole = floats(plan.feed("dry").fetch("wet").run({gs::view(Floats(6, 0.1f), {1, 1, 6})})), joined;
    CHECK(plan.stream("dry", 2).prepare_up_to({gs::type<float>({1, 1, 4})}).bytes > 0);
    gs::Timing timing = plan.timing();
    CHECK(timing.axis == 2 && timing.frames == 1 && timing.fed == 1 && timing.latency == 2);
    for (int chunk = 0; chunk < 2; chunk++)
        for (float y : plan.run({gs::view(Floats(3, 0.1f), {1, 1, 3})}).output<float>()) joined.push_back(y);
    for (float y : plan.finish().output<float>()) joined.push_back(y);
    auto is_close = [](float a, float b) { return std::abs(a - b) < 1e-5f; };
    CHECK(std::equal(whole.begin(), whole.end(), joined.begin(), joined.end(), is_close));
}

int main() {
    handles_own_their_ids();
    limits_and_budgets_end_runs();
    operators_build_a_graph();
    ops_take_attributes_and_names();
    a_block_that_throws_is_dropped();
    forks_have_their_own_variables();
    outputs_are_lent_or_copied();
    strings_are_fed_fetched_and_kept();
    outputs_are_fed_back();
    a_cache_grows_to_its_greatest_shape();
    a_sequence_runs_in_chunks();
}
