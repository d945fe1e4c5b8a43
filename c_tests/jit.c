/* With the JIT off, loops run and the process gains no executable memory. */
#include "workload.h"

/* The bytes of executable memory that no file backs, or 0 where the system does not tell. */
static unsigned long long generated_code(void) {
    char line[4096], rights[8], name[2];
    unsigned long long start, end, bytes = 0;
    FILE *file = fopen("/proc/self/maps", "r");
    if (file == NULL) return 0;
    while (fgets(line, sizeof line, file)) {
        int fields = sscanf(line, "%llx-%llx %7s %*s %*s %*s %1s", &start, &end, rights, name);
        if (fields == 3 && strcmp(rights, "r-xp") == 0) bytes += end - start;
    }
    fclose(file);
    return bytes;
}

int main(void) {
    gs_state state;
    unsigned long long before = generated_code();
    OK(gs_jit_set_enabled(0));
    OK(gs_state_create(&state));
    count_to_five(state);
    CHECK(generated_code() == before);

    OK(gs_jit_set_enabled(1));
    count_to_five(state);
    OK(gs_state_destroy(state));
    CHECK(generated_code() == before);
    return 0;
}
