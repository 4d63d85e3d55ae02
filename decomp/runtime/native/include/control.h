/* The steps for loops, branches and sizes from data. This is a part of runner.h.
 *
 * A body or a branch is a program of its own, whose externals are the buffers of the step that runs it. It is planned
 * as it is entered, so a branch that is not taken needs no memory, and its sizes may be anything. */
#ifndef PD_CONTROL_H
#define PD_CONTROL_H

static int pd_begin_phase(pd_runner *runner, pd_frame *frame) {
    const i64 placed = frame->placed;
    pd_fault_kind fault = pd_plan_phase(frame, runner->named, runner->team.threads);
    if (!fault && frame->end > runner->arena_bytes) fault = PD_MEMORY_FAULT;
    if (fault) {
        frame->placed = placed;
        return pd_fail(runner, frame, fault);
    }
    runner->used_bytes = i64_max(runner->used_bytes, frame->end);
    return 1;
}

static void pd_plan_and_run(pd_runner *runner, const pd_program *program, i64 start, void *const *externals) {
    i64 plan[pd_plan_length(program) + 1];
    pd_frame frame = pd_new_frame(program, plan, start);
    if (pd_begin_phase(runner, &frame)) pd_run_steps(runner, &frame, externals);
}

/* Its buffers are the condition, and then a branch's externals. Its size is the number of the true branch. */
static void pd_cond(pd_runner *runner, const pd_frame *outer, const pd_call *call) {
    const pd_nested branch = outer->program->nested[call->sizes[0] + !*(const u8 *)call->buffers[0].data];
    void *externals[branch.program->external_count + 1];
    for (i32 at = 0; at < branch.program->external_count; at++) externals[at] = call->buffers[1 + at].data;
    pd_plan_and_run(runner, branch.program, outer->places[branch.start].offset, externals);
}

/* A scan's first sizes. The others are the bytes of each carry, of each row that is read, and of each that is written. */
enum { PD_BODY, PD_LENGTH, PD_IS_REVERSED, PD_CARRIES, PD_SLICED, PD_BODY_INPUTS, PD_BYTES };

/* Its buffers are the body's inputs, its outputs, and a spare for each carry. A trip reads and writes its rows where
 * they lie. It writes a carry to the result and to the spare by turns, so that the last trip writes the result. */
static void pd_scan(pd_runner *runner, const pd_frame *outer, const pd_call *call) {
    const i64 *const sizes = call->sizes, *const bytes = sizes + PD_BYTES;
    const pd_nested body = outer->program->nested[sizes[PD_BODY]];
    const i64 length = sizes[PD_LENGTH], carries = sizes[PD_CARRIES], sliced = sizes[PD_SLICED];
    const i64 count = body.program->external_count, input_count = sizes[PD_BODY_INPUTS];
    const pd_buffer *const operands = call->buffers, *const results = operands + input_count;
    const pd_buffer *const spares = operands + count;
    for (i64 at = 0; length == 0 && at < carries; at++)
        __builtin_memcpy(results[at].data, operands[at].data, (size_t)bytes[at]);

    void *inputs[count + 1], **const outputs = inputs + input_count;
    for (i64 at = 0; at < input_count; at++) inputs[at] = operands[at].data;
    i64 plan[pd_plan_length(body.program) + 1];
    pd_frame frame = {0};
    for (i64 trip = 0; trip < length; trip++) {
        if (trip == 0 || body.program->phase_count > 1) {
            frame = pd_new_frame(body.program, plan, outer->places[body.start].offset);
            if (!pd_begin_phase(runner, &frame)) return;
        }
        frame.is_repeat = trip > 0;
        const i64 trips_left = length - 1 - trip, row = sizes[PD_IS_REVERSED] ? trips_left : trip;
        for (i64 at = 0; at < carries; at++) outputs[at] = (trips_left % 2 ? spares : results)[at].data;
        for (i64 at = carries; at < carries + sliced; at++) inputs[at] = (char *)operands[at].data + row * bytes[at];
        for (i64 at = carries; at < count - input_count; at++)
            outputs[at] = (char *)results[at].data + row * bytes[sliced + at];
        if (!(body.program->step_count ? pd_run_steps(runner, &frame, inputs) : pd_goes_on(runner))) return;
        for (i64 at = 0; at < carries; at++) inputs[at] = outputs[at];
    }
}

/* Its buffer, if it has one, holds the size that the phase waits for. */
static void pd_next_phase(pd_runner *runner, pd_frame *frame, const pd_step *step, const pd_call *call) {
    frame->phase++;
    i64 size = 0;
    if (step->buffer_count) {
        size = runner->named[pd_phase_of(frame).name] = *(const i64 *)call->buffers[0].data;
        runner->has_read_size = 1;
    }
    if (size < 0)
        pd_fail(runner, frame, PD_SIZE_FAULT);
    else
        pd_begin_phase(runner, frame);
}

static void pd_run_control(pd_runner *runner, pd_frame *frame, const pd_step *step, const pd_call *call) {
    if (PD_IS(step, PD_SCAN)) {
        pd_scan(runner, frame, call);
    } else if (PD_IS(step, PD_COND)) {
        pd_cond(runner, frame, call);
    } else if (PD_IS(step, PD_NEXT_PHASE)) {
        pd_next_phase(runner, frame, step, call);
    } else if (PD_IS(step, PD_HAND_OVER)) { /* the outputs that the caller could not allocate */
        for (int at = 0; at < step->buffer_count; at++) runner->results[at] = call->buffers[at].data;
    }
}

#endif
