CFLAGS ?= -O2 -Wall -Wextra

run: train
	./train

train: train.c step.c
	$(CC) $(CFLAGS) train.c step.c -lm -o train

step.c:
	decomp lower decomp.demo:training_step --optimizer sgd --lr 1 -o step.c

clean:
	rm -f train step.c step.h

.PHONY: run clean
