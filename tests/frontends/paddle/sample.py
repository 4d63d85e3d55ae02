"""A small training program as Paddle 3.3 saved it. `python -m tests.frontends.paddle.sample` writes it again."""

from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).with_name("samples") / "model.json"
WEIGHTS = {"weight": np.float32([[1, 0], [4, 3]]), "bias": np.float32([3, 0])}


def main():
    from tests.frontends.paddle.programs import grad, paddle, save_program

    def build():
        weight, bias = (
            paddle.static.create_parameter(
                array.shape, "float32", name, default_initializer=paddle.nn.initializer.Assign(array)
            )
            for name, array in WEIGHTS.items()
        )
        loss = paddle.amax(paddle.static.data("x", [-1, 2]) @ weight + bias, axis=1).sum()
        return [loss, *grad(loss, [weight, bias])]

    save_program(SAMPLE.parent, build)


if __name__ == "__main__":
    main()
