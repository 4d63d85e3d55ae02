/* Trains on the digits in flash. step.c is the whole of a step: forward, backward and AdamW. */
#include <string.h>

#include "board.h"
#include "digits.h"
#include "step.h"

/* A step reads the weights and the optimizer's state from one bank, and writes their next values to the other. */
static uint64_t banks[2][STATE_BYTES / sizeof(uint64_t)];
static unsigned char workspace[STEP_WORKSPACE_BYTES];
static float images[BATCH][PIXELS], loss;
static int64_t labels[BATCH];

/* An input that is left NULL has its stored value, so the first step reads the first weights from flash. */
static const void *inputs[STEP_INPUT_COUNT] = {[STEP_in_images] = images, [STEP_in_labels] = labels};
static void *outputs[STEP_OUTPUT_COUNT] = {[STEP_out_loss] = &loss};

static void load_batch(int step) {
    for (int row = 0; row < BATCH; row++) {
        const int digit = (step * BATCH + row) % DIGITS;
        for (int pixel = 0; pixel < PIXELS; pixel++) images[row][pixel] = (float)digit_pixels[digit][pixel] / 16;
        labels[row] = digit_labels[digit];
    }
}

/* The output `<name>.new` is the next value of the input `<name>`. */
static int input_fed_by(int output) {
    for (int input = 0; input < STEP_INPUT_COUNT; input++) {
        const char *const name = step_inputs[input].name, *const other = step_outputs[output].name;
        if (strncmp(name, other, strlen(name)) == 0 && strcmp(other + strlen(name), ".new") == 0) return input;
    }
    return -1;
}

static step_status take_step(uint64_t *bank) {
    for (int output = 0; output < STEP_OUTPUT_COUNT; output++) {
        if (output == STEP_out_loss) continue;
        size_t bytes = 0;
        step_output_shape(output, NULL, &bytes);
        outputs[output] = bank;
        bank += (bytes + sizeof *bank - 1) / sizeof *bank;
    }
    const step_status status = step_run_arrays(inputs, outputs, workspace, sizeof workspace);
    for (int output = 0; status == STEP_SUCCESS && output < STEP_OUTPUT_COUNT; output++) {
        if (output != STEP_out_loss) inputs[input_fed_by(output)] = outputs[output];
    }
    return status;
}

int main(void) {
    for (int output = 0; output < STEP_OUTPUT_COUNT; output++) {
        if (output != STEP_out_loss && input_fed_by(output) < 0) {
            print("Every output but the loss should be a <name>.new.\n");
            return 1;
        }
    }
    for (int step = 0; step < STEPS; step++) {
        load_batch(step);
        const step_status status = take_step(banks[step % 2]);
        if (status != STEP_SUCCESS) {
            print(step_status_text(status));
            return 1;
        }
        const uint32_t millionths = (uint32_t)(loss * 1e6f + 0.5f);
        print("loss ");
        print_number(millionths / 1000000, 1);
        print(".");
        print_number(millionths % 1000000, 6);
        print("\n");
    }
    return 0;
}
