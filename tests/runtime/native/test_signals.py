"""Signal handlers run during a native call. Each call here would take many minutes if they did not stop it."""

import signal

import numpy as np
import pytest

import decomp
import primitives as p


def all_pairs(x):
    return p.reduce_sum(p.sin(x[:, None] * x), 1)


def one_sum(x):
    return p.broadcast(p.reduce_sum(p.sin(x[: 10**6, None] * x[: 10**5])), [2])


def product_of_repeats(x):
    wide = p.broadcast(x, (4096, x.shape[0]))
    return (wide @ wide.mT)[0]


@pytest.fixture
def alarm():
    """Calls a handler every 50 ms of the process's work."""
    earlier = signal.getsignal(signal.SIGVTALRM)

    def start(handler):
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)

    yield start
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, earlier)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("function", [all_pairs, product_of_repeats, one_sum])
def test_a_handler_that_raises_stops_a_call_and_the_next_call_is_right(function, threads, alarm):
    run = decomp.compile(decomp.trace(function, x="f32[N]"), "native", threads)
    x, calls = np.zeros(10**7, np.float32), [None] * 3  # the count starts when it is cleared

    def stop_at_the_third(*_):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt

    alarm(stop_at_the_third)
    for _ in range(2):  # the second call with these shapes takes the quick way
        run(x[:1])
        calls.clear()
        with pytest.raises(KeyboardInterrupt):
            run(x)
    assert run(np.float32([0, 2]))[0][1] == pytest.approx(4 if function is product_of_repeats else np.sin(4))
