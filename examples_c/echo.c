/* echo GAIN DELAY CHUNK
 *
 * Reads one sample a line and prints y[t] = x[t] + GAIN * y[t - DELAY], one a line. A wired network computes it, CHUNK
 * samples at a time, and carries the echo from each chunk to the next. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graphstate.h"

static void fail(const char *cause) {
    fprintf(stderr, "echo: %s\n", cause);
    exit(EXIT_FAILURE);
}

static void check(gs_status status) {
    if (status != GS_OK) fail(gs_last_error());
}

static int is_blank(const char *text) {
    while (isspace((unsigned char)*text)) text++;
    return *text == '\0';
}

/* Whether the text is one number. */
static int parse(const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    return end != text && is_blank(end);
}

static int parse_count(const char *text, int64_t *count) {
    char *end;
    *count = strtoll(text, &end, 10);
    return is_blank(end) && *count >= 1 && *count <= INT32_MAX;
}

/* Whether there is another sample. Blank lines are passed over. */
static int read_sample(double *sample) {
    static unsigned long number;
    char line[512];
    while (fgets(line, sizeof line, stdin)) {
        number++;
        int is_whole = strchr(line, '\n') || feof(stdin);
        if (is_whole && is_blank(line)) continue;
        if (is_whole && parse(line, sample)) return 1;
        snprintf(line, sizeof line, "line %lu is not one number", number);
        fail(line);
    }
    if (ferror(stdin)) fail("the input cannot be read");
    return 0;
}

/* Adds a layer whose ports, up to two a side, all have one column. */
static void add_layer(gs_repository layers, const char *id, const char *kind, int64_t ports) {
    const int64_t widths[] = {1, 1};
    gs_layer layer;
    check(gs_layer_create(id, kind, widths, ports, widths, ports, 0, &layer));
    check(gs_repository_add(layers, layer));
    check(gs_layer_destroy(layer));
}

static void add_echo(gs_state state, double gain, int64_t delay) {
    gs_repository layers;
    check(gs_repository_create(&layers));
    add_layer(layers, "sum", "combiner", 2);
    add_layer(layers, "gain", "window", 1);
    const gs_connection connections[] = {
        {"<input>[1]", "sum[1]", 0},
        {"sum[1]", "<output>[1]", 0},
        {"sum[2]", "gain[1]", delay},
        {"gain[1]", "sum[2]", 0},
    };
    const int64_t one = 1;
    gs_layer echo;
    check(gs_layer_create_graph("echo", layers, &one, 1, &one, 1, connections, 4, 0, &echo));

    gs_attrs options;
    check(gs_attrs_create(&options));
    check(gs_attrs_set_bool(options, "stream", 1));
    check(gs_attrs_set_type(options, "dtype", GS_FLOAT64));
    check(gs_network_add(state, "echo", echo, NULL, 0, options));
    check(gs_variable_put_named(state, "gain.window", &(gs_view){&gain, &one, 1, GS_FLOAT64}));
    check(gs_attrs_destroy(options));
    check(gs_layer_destroy(echo));
    check(gs_repository_destroy(layers));
}

int main(int argc, char **argv) {
    double gain;
    int64_t delay, chunk;
    if (argc != 4 || !parse(argv[1], &gain) || !parse_count(argv[2], &delay) || !parse_count(argv[3], &chunk))
        fail("usage: echo GAIN DELAY CHUNK, where DELAY and CHUNK are counts of samples, from 1");

    gs_state state;
    gs_plan plan;
    check(gs_state_create(&state));
    add_echo(state, gain, delay);
    check(gs_plan_create(state, &plan));
    check(gs_plan_feed(plan, "echo/input1"));
    check(gs_plan_fetch(plan, "echo/output1"));

    double *samples = malloc((size_t)chunk * sizeof *samples);
    if (!samples) fail("there is no memory for a chunk of that size");
    for (int64_t steps = chunk; steps == chunk;) {
        for (steps = 0; steps < chunk && read_sample(&samples[steps]);) steps++;
        gs_view input = {samples, (int64_t[]){steps, 1, 1}, 3, GS_FLOAT64}, output;
        check(gs_plan_run(plan, &input, 1, &output, 1));
        for (int64_t step = 0; step < steps; step++) printf("%.15g\n", ((const double *)output.data)[step]);
    }
    free(samples);
    check(gs_state_destroy(state));
    if (fflush(stdout) != 0 || ferror(stdout)) fail("the output cannot be written");
    return EXIT_SUCCESS;
}
