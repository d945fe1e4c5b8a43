/* Pictures of a graph, of a plan and of a run, to a buffer and to a file. */
#include "check.h"

static const char *MODEL =
    "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"
    "node { name: 'a<b/y' op: 'Mul' input: 'x' input: 'x' }"
    "node { name: 'z' op: 'Neg' input: 'a<b/y' }";

/* Whether the picture's text has these words. */
static int shows(gs_picture picture, int32_t format, const char *words) {
    int64_t length = 0;
    OK(gs_picture_text(picture, format, NULL, 0, &length));
    char *text = malloc((size_t)length + 1);
    FAILS(gs_picture_text(picture, format, text, length, &length), GS_ERROR_INVALID_ARGUMENT, "room");
    OK(gs_picture_text(picture, format, text, length + 1, &length));
    int found = strstr(text, words) != NULL;
    free(text);
    return found;
}

int main(void) {
    gs_state state;
    gs_plan plan;
    gs_picture whole, part, cut, planned, run;
    OK(gs_state_create(&state));
    OK(gs_import_memory(state, MODEL, (int64_t)strlen(MODEL)));

    OK(gs_picture_of_graph(state, NULL, 0, &whole));
    OK(gs_picture_of_graph(state, (const char *[]){"a<b/y"}, 1, &part));
    FAILS(gs_picture_of_graph(state, (const char *[]){"w"}, 1, &cut), GS_ERROR_NOT_FOUND, "\"z\"");
    OK(gs_picture_cut(whole, 0, &cut));
    FAILS(gs_picture_cut(whole, -1, &run), GS_ERROR_INVALID_ARGUMENT, "negative");

    OK(gs_plan_create(state, &plan));
    OK(gs_plan_feed(plan, "x"));
    OK(gs_plan_fetch(plan, "z"));
    gs_view x = FLOAT(3);
    OK(gs_picture_of_plan(plan, 1, &planned));
    OK(gs_picture_of_run(plan, &x, 1, &run));
    OK(gs_state_destroy(state));

    CHECK(shows(whole, GS_PICTURE_GRAPHML, "a&lt;b/y") && shows(whole, GS_PICTURE_DOT, "(x * x)"));
    CHECK(shows(whole, GS_PICTURE_DOT, "Neg") && !shows(part, GS_PICTURE_DOT, "Neg"));
    CHECK(shows(cut, GS_PICTURE_DOT, "1 node") && !shows(cut, GS_PICTURE_DOT, "Mul"));
    CHECK(shows(run, GS_PICTURE_GRAPHML, ">-9.0<") && !shows(planned, GS_PICTURE_GRAPHML, ">-9.0<"));

    char start[8] = "";
    OK(gs_picture_write_file(whole, GS_PICTURE_DOT, scratch_path("graph.dot")));
    FAILS(gs_picture_write_file(whole, 7, scratch_path("graph.dot")), GS_ERROR_INVALID_ARGUMENT, "GS_PICTURE_DOT");
    FILE *file = fopen(scratch_path("graph.dot"), "r");
    CHECK(file != NULL && fgets(start, sizeof start, file) != NULL && fclose(file) == 0);
    CHECK(strcmp(start, "digraph") == 0);

    const gs_picture all[] = {whole, part, cut, planned, run};
    for (int i = 0; i < 5; i++) OK(gs_picture_destroy(all[i]));
    FAILS(gs_picture_destroy(whole), GS_ERROR_INVALID_ID, "a picture");
    return 0;
}
