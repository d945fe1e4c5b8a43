// A scope loop, a recurrent SavedModel and a streamed ONNX model from C++. Run it in the project's root.
#include <cstdlib>
#include <iostream>

#include "graphstate.hpp"

// Euclid's algorithm: while b is not zero, (a, b) becomes (b, a mod b).
static bool divide(gs::State &state) {
    const gs_arg a{0, 0}, b{0, 1};
    gs::Scope cond = state.scope(1), body = state.scope(2);
    cond.attach(10, "Identity", {b});
    body.define_return(21, {b, body.attach(20, "FloorMod", {a, b})});

    gs::Plan plan = state.plan_while(cond, body);
    int divisor = plan.run({gs::scalar(1071), gs::scalar(462)}).output<int>()[0];
    std::cout << "A scope loop finds gcd(1071, 462) = " << divisor << "\n";
    return divisor == 21;
}

// The model is a GRU that reads two numbers bit by bit, lowest first.
static bool add(gs::State &state, unsigned a, unsigned b) {
    constexpr int steps = 24;
    state.import_file("examples_c/models/adder");
    gs::Plan plan = state.plan();
    plan.use_signature("serving_default").feed("bits").fetch("sum");

    std::vector<float> bits;
    for (int step = 0; step < steps; step++) bits.insert(bits.end(), {float(a >> step & 1), float(b >> step & 1)});
    gs::View<const float> probability = plan.run({gs::view(bits, {steps, 2})}).output<float>();
    unsigned sum = 0;
    for (int step = 0; step < steps; step++) sum |= unsigned(probability[step] > 0.5f) << step;
    std::cout << "A recurrent network adds: " << a << " + " << b << " = " << sum << "\n";
    return sum == a + b;
}

// The same GRU from an ONNX file, streamed one pair of bits a run.
static bool stream(unsigned a, unsigned b) {
    gs::State state;
    state.import_file("examples_c/models/adder.onnx");
    gs::Plan plan = state.plan();
    plan.feed("bits").fetch("sum").feed_back("hn", "h");

    unsigned sum = 0;
    for (int step = 0; step < 32; step++) {
        const float bits[] = {float(a >> step & 1), float(b >> step & 1)};
        sum |= unsigned(plan.run({gs::view(bits, {1, 2})}).output<float>()[0] > 0.5f) << step;
    }
    std::cout << "Its ONNX file adds bit by bit: " << a << " + " << b << " = " << sum << "\n";
    return sum == a + b;
}

int main() try {
    gs::State state;
    return divide(state) && add(state, 999999, 1) && stream(31415926, 27182818) ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const gs::Error &error) {
    std::cerr << "error: " << error.what() << "\n";
    return EXIT_FAILURE;
}
