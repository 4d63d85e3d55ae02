"""The optimizers that `decomp.with_optimizer` takes."""

from decomp.training.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "RMSprop"]
