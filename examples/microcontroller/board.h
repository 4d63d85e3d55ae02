/* The little that train.c needs of its board. */
#ifndef BOARD_H
#define BOARD_H

#include <stdint.h>

void print(const char *text);
/* With zeros in front, up to `width` digits. */
void print_number(uint32_t number, int width);

#endif
