# Trains a small convolutional net on an emulated Cortex-M4, and compares its losses with Trainer's.
# PYTHON needs primdecomp, PyTorch and scikit-learn. `make microcontroller` at the top of the project sees to that.
PYTHON ?= python3
PACKAGES = gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
CFLAGS = -std=c99 -O2 -Wall -Wextra -pedantic -Wdouble-promotion -Werror -ffunction-sections -fdata-sections \
	-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16

check: run
	$(PYTHON) model.py compare train.log

run: train.elf
	qemu-system-arm -machine mps2-an386 -display none -monitor none -serial none -kernel train.elf \
		-chardev file,id=log,path=train.log -semihosting-config enable=on,chardev=log || (cat train.log; false)

train.elf: train.c step.c board.c board.h board.ld | tools
	arm-none-eabi-gcc $(CFLAGS) train.c step.c board.c -o $@ \
		--specs=nano.specs -nostartfiles -T board.ld -Wl,--gc-sections,--print-memory-usage -lm

step.c: model.py
	$(PYTHON) model.py export

tools:
	@command -v qemu-system-arm > /dev/null && test -f "$$(arm-none-eabi-gcc -print-file-name=nano.specs)" \
		|| { $(SUDO) apt-get update && $(SUDO) apt-get install --yes --no-install-recommends $(PACKAGES); }

clean:
	rm -f step.c step.h digits.h train.elf train.log

.PHONY: check run tools clean
