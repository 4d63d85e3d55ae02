/* Trains the demo network, which finds a ball in a noisy volume, with no Python. Every batch has other sizes.
 *
 *     decomp lower decomp.demo:training_step --optimizer sgd --lr 1 -o step.c
 *     cc -O2 train.c step.c -lm -o train && ./train
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "step.h"

/* The inputs are the batch and then the parameters. The outputs are the loss and then their new values. */
enum {
    STEPS = 120,
    FIRST_PARAMETER = STEP_in_encoder_weight,
    FIRST_UPDATE = STEP_out_encoder_weight_new,
    PARAMETERS = STEP_INPUT_COUNT - FIRST_PARAMETER,
};

typedef struct {
    int64_t count, depth, height, width;
    float *volume, *mask;
} batch;

typedef struct {
    float *values, *updated;
} parameter;

static void check(step_status status) {
    if (status == STEP_SUCCESS) return;
    fprintf(stderr, "The training step failed: %s.\n", step_status_text(status));
    exit(EXIT_FAILURE);
}

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes);
    if (memory || !bytes) return memory;
    perror("malloc");
    exit(EXIT_FAILURE);
}

/* A generator of our own gives the same run on every system. */
static double uniform(double low, double high) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return low + (high - low) * (double)(state >> 11) * 0x1p-53;
}

static void draw_ball(const batch *b, float *volume, float *mask) {
    const double depth = (double)b->depth, height = (double)b->height, width = (double)b->width;
    const double z0 = uniform(0.3, 0.7) * depth, y0 = uniform(0.3, 0.7) * height, x0 = uniform(0.3, 0.7) * width;
    const double radius = uniform(0.3, 0.45) * fmin(depth, fmin(height, width));
    for (int z = 0; z < b->depth; z++)
        for (int y = 0; y < b->height; y++)
            for (int x = 0; x < b->width; x++) {
                *mask = hypot(z - z0, hypot(y - y0, x - x0)) < radius;
                *volume++ = *mask++ + (float)uniform(-0.85, 0.85);
            }
}

static batch random_batch(void) {
    batch b;
    b.count = (int64_t)uniform(1, 5);
    b.depth = (int64_t)uniform(12, 25);
    b.height = (int64_t)uniform(12, 25);
    b.width = (int64_t)uniform(12, 25);
    const int64_t voxels = b.depth * b.height * b.width;
    b.volume = allocate((size_t)(b.count * voxels) * sizeof(float));
    b.mask = allocate((size_t)(b.count * voxels) * sizeof(float));
    for (int64_t at = 0; at < b.count; at++) draw_ball(&b, b.volume + at * voxels, b.mask + at * voxels);
    return b;
}

static void free_batch(batch b) {
    free(b.volume);
    free(b.mask);
}

/* It starts as the value that is stored in the exported file. */
static parameter load_parameter(int input) {
    const step_array *const stored = &step_inputs[input];
    size_t length = 1;
    for (int axis = 0; axis < stored->rank; axis++) length *= (size_t)stored->stored_shape[axis];
    const size_t bytes = length * sizeof(float);
    return (parameter){memcpy(allocate(bytes), stored->stored, bytes), allocate(bytes)};
}

/* Returns the loss, and fills in each parameter's updated values. */
static float run_step(batch b, const parameter *parameters) {
    float loss;
    const void *inputs[STEP_INPUT_COUNT] = {[STEP_in_volume] = b.volume, [STEP_in_mask] = b.mask};
    void *outputs[STEP_OUTPUT_COUNT] = {[STEP_out_loss] = &loss};
    for (int at = 0; at < PARAMETERS; at++) {
        inputs[FIRST_PARAMETER + at] = parameters[at].values;
        outputs[FIRST_UPDATE + at] = parameters[at].updated;
    }
    size_t bytes;
    check(step_workspace_bytes(b.count, b.depth, b.height, b.width, &bytes));
    void *const workspace = allocate(bytes);
    check(step_run_arrays(b.count, b.depth, b.height, b.width, inputs, outputs, workspace, bytes));
    free(workspace);
    return loss;
}

int main(void) {
    parameter parameters[PARAMETERS];
    for (int at = 0; at < PARAMETERS; at++) parameters[at] = load_parameter(FIRST_PARAMETER + at);
    const batch held_out = random_batch();
    const float before = run_step(held_out, parameters);

    for (int step = 1; step <= STEPS; step++) {
        const batch b = random_batch();
        const float loss = run_step(b, parameters);
        for (parameter *each = parameters; each < parameters + PARAMETERS; each++)
            *each = (parameter){.values = each->updated, .updated = each->values};
        if (step == 1 || step % 20 == 0)
            printf("step %3d   volume [%d, 1, %d, %d, %d]   loss %.4f\n", step, (int)b.count, (int)b.depth,
                   (int)b.height, (int)b.width, loss);
        free_batch(b);
    }

    const float after = run_step(held_out, parameters);
    printf("On a held-out batch, the loss went from %.4f to %.4f.\n", before, after);
    free_batch(held_out);
    for (int at = 0; at < PARAMETERS; at++) {
        free(parameters[at].values);
        free(parameters[at].updated);
    }
    return after < before ? EXIT_SUCCESS : EXIT_FAILURE;
}
