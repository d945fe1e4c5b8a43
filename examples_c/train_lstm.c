/* train_lstm [FOLDER]
 *
 * Trains an LSTM on chunks to tell whether the bit that it reads differs from the one two steps before. Then saves it as a
 * SavedModel in FOLDER, loads that into a new state, and streams it one step at a time. */
#include <stdio.h>
#include <stdlib.h>

#include "graphstate.h"

enum { UNITS = 12, STEPS = 12, ROWS = 8, CHUNKS = 400, STREAMED = 200 };

static void check(gs_status status) {
    if (status == GS_OK) return;
    fprintf(stderr, "error: %s\n", gs_last_error());
    exit(EXIT_FAILURE);
}

/* Draws the next bit of a sequence whose latest bits are in `recent`, and gives the right answer for it. */
static int draw(unsigned *recent, float *input) {
    static uint32_t random = 1;
    random = random * 1664525 + 1013904223;
    *recent = *recent << 1 | random >> 31;
    *input = *recent & 1 ? 1.0f : -1.0f;
    return (*recent ^ *recent >> 2) & 1;
}

static void add_layer(gs_repository layers, const char *id, const char *kind, const int64_t *inputs, int64_t count,
                      int64_t output) {
    gs_layer layer;
    check(gs_layer_create(id, kind, inputs, count, &output, 1, 0, &layer));
    check(gs_repository_add(layers, layer));
    check(gs_layer_destroy(layer));
}

/* Adds two networks on the same parameters: `serve` from bits to logits, and `learn`, which ends in their loss. */
static void add_networks(gs_state state) {
    gs_repository layers;
    check(gs_repository_create(&layers));
    add_layer(layers, "memory", "lstm", (int64_t[]){1}, 1, UNITS);
    add_layer(layers, "logits", "affine", (int64_t[]){UNITS}, 1, 2);
    add_layer(layers, "loss", "softmax_cross_entropy", (int64_t[]){2, 1}, 2, 1);

    gs_layer model, trainer;
    const gs_connection inner[] = {
        {"<input>[1]", "memory[1]", 0}, {"memory[1]", "logits[1]", 0}, {"logits[1]", "<output>[1]", 0}};
    check(gs_layer_create_graph("model", layers, (int64_t[]){1}, 1, (int64_t[]){2}, 1, inner, 3, 0, &model));
    check(gs_repository_add(layers, model));
    const gs_connection outer[] = {{"<input>[1]", "model[1]", 0},
                                   {"model[1]", "loss[1]", 0},
                                   {"<input>[2]", "loss[2]", 0},
                                   {"loss[1]", "<output>[1]", 0}};
    check(gs_layer_create_graph("trainer", layers, (int64_t[]){1, 1}, 2, (int64_t[]){1}, 1, outer, 4, 0, &trainer));

    gs_attrs options;
    check(gs_attrs_create(&options));
    check(gs_attrs_set_bool(options, "stream", 1));
    check(gs_graph_set_seed(state, 1));
    check(gs_network_add(state, "serve", model, NULL, 0, options));
    check(gs_network_add(state, "learn", trainer, NULL, 0, options));
    check(gs_attrs_destroy(options));
    check(gs_layer_destroy(trainer));
    check(gs_layer_destroy(model));
    check(gs_repository_destroy(layers));
}

/* Each row is one endless sequence. The LSTM's state is carried from chunk to chunk, and gradients are not. */
static void train(gs_state state) {
    gs_tensor loss, rate, step;
    gs_optimiser adam;
    check(gs_graph_find(state, "learn/output1", &loss));
    check(gs_scalar(state, GS_FLOAT32, 0.02, &rate));
    check(gs_optimiser_init(GS_OPTIMISER_ADAM, rate, &adam));
    check(gs_minimise(state, &adam, loss, NULL, 0, &step));

    gs_plan plan;
    check(gs_plan_create(state, &plan));
    check(gs_plan_feed(plan, "learn/input1"));
    check(gs_plan_feed(plan, "learn/input2"));
    check(gs_plan_fetch_tensor(plan, loss));
    check(gs_plan_target_node(plan, step));
    unsigned recent[ROWS] = {0};
    for (int chunk = 0; chunk <= CHUNKS; chunk++) {
        float bits[STEPS * ROWS], answers[STEPS * ROWS], sum = 0;
        for (int i = 0; i < STEPS * ROWS; i++) answers[i] = (float)draw(&recent[i % ROWS], &bits[i]);
        const int64_t shape[] = {STEPS, ROWS, 1};
        gs_view inputs[] = {{bits, shape, 3, GS_FLOAT32}, {answers, shape, 3, GS_FLOAT32}}, losses;
        check(gs_plan_run(plan, inputs, 2, &losses, 1));
        for (int i = 0; i < STEPS * ROWS; i++) sum += ((const float *)losses.data)[i];
        if (chunk % 100 == 0) printf("chunk %3d: mean loss %.4f\n", chunk, sum / (STEPS * ROWS));
    }
}

/* Gives the count of wrong answers, from the step on which two earlier bits exist. */
static int stream(gs_state state) {
    gs_plan plan;
    check(gs_plan_create(state, &plan));
    check(gs_plan_use_signature(plan, "serving_default"));
    check(gs_plan_feed(plan, "bit"));
    check(gs_plan_fetch(plan, "logits"));
    float bit;
    gs_view input = {&bit, (int64_t[]){1, 1, 1}, 3, GS_FLOAT32}, output;
    int64_t bytes;
    int32_t allocation_free;
    check(gs_plan_prepare(plan, &input, 1, &bytes, &allocation_free));
    printf("a stream takes %ld bytes, and its runs %s\n", (long)bytes, allocation_free ? "never allocate" : "allocate");

    unsigned recent = 0;
    int wrong = 0;
    for (int step = -2; step < STREAMED; step++) {
        int answer = draw(&recent, &bit);
        check(gs_plan_run(plan, &input, 1, &output, 1));
        const float *logits = output.data;
        wrong += step >= 0 && (logits[1] > logits[0]) != answer;
    }
    return wrong;
}

int main(int argc, char **argv) {
    const char *folder = argc > 1 ? argv[1] : getenv("GRAPHSTATE_SCRATCH");
    if (!folder) folder = "lstm_model";

    gs_state trained, loaded;
    check(gs_state_create(&trained));
    add_networks(trained);
    train(trained);
    check(gs_signature_define(trained, "serving_default", (const char *[]){"bit"}, (const char *[]){"serve/input1"}, 1,
                              (const char *[]){"logits"}, (const char *[]){"serve/output1"}, 1));
    check(gs_save_model(trained, folder));
    check(gs_state_destroy(trained));
    printf("saved in %s\n", folder);

    check(gs_state_create(&loaded));
    check(gs_import_file(loaded, folder));
    int wrong = stream(loaded);
    check(gs_state_destroy(loaded));
    printf("streamed %d steps, with %d wrong answers\n", STREAMED, wrong);
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
