/* A Cortex-M4 with 256 KB of RAM. The emulated board has more, so this is what holds the program to that. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 512K
    RAM (rw)   : ORIGIN = 0x20000000, LENGTH = 256K
}
ENTRY(board_reset)

SECTIONS {
    .text : {
        LONG(stack_top)
        KEEP(*(.vectors))
        *(.text* .rodata*)
    } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH

    /* The stack is lowest, so that it cannot grow into the data. There is no heap. */
    .stack (NOLOAD) : {
        stack_bottom = .;
        . += 4K;
        stack_top = .;
    } > RAM
    .data : ALIGN(8) {
        data_start = .;
        *(.data*)
        . = ALIGN(4);
        data_end = .;
    } > RAM AT > FLASH
    data_in_flash = LOADADDR(.data);
    .bss (NOLOAD) : {
        bss_start = .;
        *(.bss* COMMON)
        . = ALIGN(4);
        bss_end = .;
    } > RAM
}
