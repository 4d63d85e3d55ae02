/* Starts a Cortex-M4, runs main, and reports the RAM that it used. Text goes to the host by semihosting. */
#include "board.h"

/* From board.ld. */
extern uint32_t stack_bottom[], stack_top[], data_start[], data_end[], data_in_flash[], bss_start[], bss_end[];

enum { SYS_WRITE0 = 0x04, SYS_EXIT = 0x18, APPLICATION_EXIT = 0x20026, RUN_TIME_ERROR = 0x20023 };
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xe000ed88)
#define UNTOUCHED 0xa5a5a5a5u

int main(void);

static void call_host(uint32_t operation, uintptr_t argument) {
    __asm__ volatile("mov r0, %0\n mov r1, %1\n bkpt 0xab" : : "r"(operation), "r"(argument) : "r0", "r1", "memory");
}

void print(const char *text) { call_host(SYS_WRITE0, (uintptr_t)text); }

void print_number(uint32_t number, int width) {
    char text[11] = {0}, *first = &text[10];
    for (; number > 0 || width > 0; number /= 10, width--) *--first = (char)('0' + number % 10);
    print(first);
}

static void print_bytes(const char *label, const uint32_t *start, const uint32_t *end) {
    print(label);
    print_number((uintptr_t)end - (uintptr_t)start, 1);
}

/* Returns whether the stack stayed within its part of the RAM. */
static int report_memory(void) {
    const uint32_t *deepest = stack_bottom;
    while (*deepest == UNTOUCHED) deepest++;
    print_bytes("RAM in bytes: data ", data_start, data_end);
    print_bytes(", bss ", bss_start, bss_end);
    print_bytes(", stack ", deepest, stack_top);
    print("\n");
    return deepest != stack_bottom;
}

void board_reset(void) {
    uint32_t *in_use;
    __asm__ volatile("mov %0, sp" : "=r"(in_use));
    for (volatile uint32_t *word = stack_bottom; word < in_use; word++) *word = UNTOUCHED;
    for (uint32_t *word = data_start, *from = data_in_flash; word < data_end; word++) *word = *from++;
    for (uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    COPROCESSOR_ACCESS |= 0xfu << 20; /* turns the FPU on */
    __asm__ volatile("dsb\n isb" : : : "memory");

    const int status = main();
    call_host(SYS_EXIT, report_memory() && status == 0 ? APPLICATION_EXIT : RUN_TIME_ERROR);
}

static void fault(void) {
    print("The processor faulted.\n");
    call_host(SYS_EXIT, RUN_TIME_ERROR);
}

/* Reset, the non-maskable interrupt, and the hard fault, which every other fault becomes. */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {board_reset, fault, fault};
