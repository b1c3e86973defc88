"""Weight updates. The arrays of one call may have any shapes of equal size."""

from nntrainer_core.kernels._arrays import blend
from nntrainer_core.kernels._call import Array, Call


def sgd_update(
    weight: Array,
    grad: Array,
    rate: float,
    velocity: Array | None = None,
    momentum: float = 0.0,
    *,
    threads: int = 1,
) -> None:
    """velocity = momentum velocity + grad; weight -= rate velocity (or rate grad, without one)."""
    call = Call("sgd_update", threads)
    if velocity is None:
        if momentum:
            raise call.error(f"momentum is {momentum}, which needs a velocity array")
        blend(call, ("grad", "weight"), -rate, grad, 1.0, weight)
        return
    call.run(
        "momentum_update",
        grad=call.reads("grad", grad),
        weight=call.writes("weight", weight, grad.size),
        velocity=call.writes("velocity", velocity, grad.size),
        count=grad.size,
        rate=rate,
        momentum=momentum,
    )


def adam_update(
    weight: Array,
    grad: Array,
    m: Array,
    v: Array,
    step_size: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    *,
    threads: int = 1,
) -> None:
    """Move m towards grad and v towards grad², then weight -= step_size m / (√v + epsilon).

    The caller folds the bias corrections into `step_size` and `epsilon`.
    """
    call = Call("adam_update", threads)
    call.run(
        "adam_update",
        grad=call.reads("grad", grad),
        weight=call.writes("weight", weight, grad.size),
        m=call.writes("m", m, grad.size),
        v=call.writes("v", v, grad.size),
        count=grad.size,
        step_size=step_size,
        beta1=beta1,
        beta2=beta2,
        epsilon=epsilon,
    )
