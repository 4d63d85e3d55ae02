/* Uses two exports, as test_programs.py writes them. It is valid as C and as C++. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "look up.h"
#include "look up.h"
#include "sums.h"

static const int64_t HUGE_SIZE = INT64_C(1) << 62;

/* rows[K, 2] = table[N, 2][ids[K]] * scale[C], where C is 1 or 2 and K is at most 4. */
static void check_look_up(void) {
    const float table[] = {1, 2, 3, 4, 5, 6}, scale[] = {-1};
    int64_t ids[] = {2, 0};
    float rows[4] = {0};
    static char workspace[1 << 16];
    size_t bytes = 1;

    assert(look_up_workspace_bytes(3, 1, 2, &bytes) == LOOK_UP_SUCCESS && bytes <= sizeof workspace);
    assert(look_up_run(3, 1, 2, table, scale, ids, rows, workspace, bytes) == LOOK_UP_SUCCESS);
    assert(rows[0] == -5 && rows[1] == -6 && rows[2] == -1 && rows[3] == -2);
    assert(look_up_run(3, 2, 2, table, NULL, ids, rows, workspace, sizeof workspace) == LOOK_UP_SUCCESS);
    assert(rows[0] == 50 && rows[3] == 200);
    assert(look_up_run(0, 2, 0, NULL, NULL, NULL, NULL, workspace, sizeof workspace) == LOOK_UP_SUCCESS);

    assert(look_up_run(3, 1, 2, table, NULL, ids, rows, workspace, bytes) == LOOK_UP_BAD_SIZE);
    assert(look_up_run(-1, 1, 2, table, scale, ids, rows, workspace, bytes) == LOOK_UP_BAD_SIZE);
    assert(look_up_run(HUGE_SIZE, 1, 2, table, scale, ids, rows, workspace, bytes) == LOOK_UP_BAD_SIZE);
    assert(look_up_run(3, 3, 2, table, scale, ids, rows, workspace, bytes) == LOOK_UP_BROKEN_REQUIREMENT);
    assert(look_up_workspace_bytes(3, 1, 5, &bytes) == LOOK_UP_BROKEN_REQUIREMENT);
    assert(look_up_run(3, 1, 2, NULL, scale, ids, rows, workspace, bytes) == LOOK_UP_BAD_ARGUMENT);
    assert(look_up_run(3, 1, 2, table, scale, ids, NULL, workspace, bytes) == LOOK_UP_BAD_ARGUMENT);
    assert(rows[0] == 50 && rows[3] == 200);

    const int64_t wrong[] = {3, -1, HUGE_SIZE, INT64_MIN};
    for (int at = 0; at < 4; at++) {
        ids[1] = wrong[at];
        assert(look_up_run(3, 1, 2, table, scale, ids, rows, workspace, bytes) == LOOK_UP_BAD_INDEX);
    }
    assert(strcmp(look_up_status_text(LOOK_UP_BAD_INDEX), "an index is out of range") == 0);
}

static void check_descriptions(void) {
    assert(LOOK_UP_INPUT_COUNT == 3 && LOOK_UP_in_ids == 2 && !look_up_inputs[3].name);
    const look_up_array *const scale = &look_up_inputs[LOOK_UP_in_layer_scale];
    assert(strcmp(scale->name, "layer.scale") == 0 && strcmp(scale->type, "f32[C]") == 0);
    assert(scale->stored_shape[0] == 2 && ((const float *)scale->stored)[1] == 100 && !look_up_inputs[0].stored);
    assert(strcmp(look_up_dim_names[2], "K") == 0 && !look_up_dim_names[3]);

    int64_t shape[LOOK_UP_MOST_AXES];
    size_t bytes = 0;
    assert(look_up_output_shape(7, 1, 3, LOOK_UP_out_rows, shape, &bytes) == LOOK_UP_SUCCESS);
    assert(shape[0] == 3 && shape[1] == 2 && bytes == 24);
    assert(look_up_input_shape(7, 1, 3, LOOK_UP_in_ids, NULL, &bytes) == LOOK_UP_SUCCESS && bytes == 24);
    assert(look_up_input_shape(7, 1, 3, 3, shape, NULL) == LOOK_UP_BAD_ARGUMENT);
    assert(look_up_output_shape(7, 1, 3, -1, shape, NULL) == LOOK_UP_BAD_ARGUMENT);
}

/* total = the sum of the positions that sort x[N - 2], times the positions. */
static void check_workspace(void) {
    const double x[] = {0.5, -1, 7};
    int64_t total = 0;
    size_t bytes = 0;
    assert(sums_workspace_bytes(5, &bytes) == SUMS_SUCCESS && bytes > 0);
    for (size_t misalignment = 0; misalignment < 64; misalignment++) {
        char *const memory = (char *)malloc(misalignment + bytes);
        assert(sums_run(5, x, &total, memory + misalignment, bytes - 1) == SUMS_SMALL_WORKSPACE);
        assert(sums_run(5, x, &total, memory + misalignment, bytes) == SUMS_SUCCESS && total == 4);
        memset(memory, -1, misalignment + bytes);
        free(memory);
    }
    assert(sums_run(5, x, &total, NULL, bytes) == SUMS_BAD_ARGUMENT);
    assert(sums_workspace_bytes(1, &bytes) == SUMS_BROKEN_REQUIREMENT);
    assert(sums_workspace_bytes(HUGE_SIZE / 8, &bytes) == SUMS_BAD_SIZE);
    assert(sums_workspace_bytes(5, NULL) == SUMS_BAD_ARGUMENT);
}

int main(void) {
    check_look_up();
    check_descriptions();
    check_workspace();
    puts("ok");
    return 0;
}
