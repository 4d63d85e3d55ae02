/* Runs an export from the file "inputs" to the file "outputs". Its dims are the program's arguments, and the build
 * defines DIMS as `atoi(words[1]), atoi(words[2]),` and so on.
 * Each array has an allocation of just its size, and an empty one is NULL. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "step.h"

static void *allocate(size_t bytes) { return bytes ? malloc(bytes) : NULL; }

int main(int count, char **words) {
    static const void *inputs[STEP_INPUT_COUNT];
    static void *outputs[STEP_OUTPUT_COUNT];
    FILE *const source = fopen("inputs", "rb"), *const sink = fopen("outputs", "wb");
    size_t bytes = 0;
    (void)count, (void)words;
    for (int at = 0; at < STEP_INPUT_COUNT; at++) {
        assert(!step_input_shape(DIMS at, NULL, &bytes));
        void *const array = allocate(bytes);
        assert(!bytes || fread(array, bytes, 1, source));
        inputs[at] = array;
    }
    for (int at = 0; at < STEP_OUTPUT_COUNT; at++) {
        assert(!step_output_shape(DIMS at, NULL, &bytes));
        outputs[at] = allocate(bytes);
    }
    assert(!step_workspace_bytes(DIMS &bytes));
    char *const misaligned = malloc(bytes + 1);
    assert(!step_run_arrays(DIMS inputs, outputs, misaligned + 1, bytes));
    free(misaligned);
    for (int at = 0; at < STEP_OUTPUT_COUNT; at++) {
        assert(!step_output_shape(DIMS at, NULL, &bytes));
        assert(!bytes || fwrite(outputs[at], bytes, 1, sink));
    }
    return fclose(source) || fclose(sink);
}
