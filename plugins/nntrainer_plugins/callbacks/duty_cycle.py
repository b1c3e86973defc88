import time

import nntrainer_core as nn

# Shorter rests would be spent by the kernels' threads in spinning, and longer ones delay a stop.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.02, 0.1


class DutyCycle(nn.Callback):
    """Rests between steps, to keep a device cool or to leave it time for other work."""

    share: float = nn.prop(
        default=0.5, at_least=0.001, at_most=1, help="Of the time that is spent working."
    )

    examples = (nn.Example(share=0.9),)

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        self._awake_since = time.monotonic()

    def on_step_end(self, run: nn.TrainingRun) -> None:
        now = time.monotonic()
        rest = (now - self._awake_since) * (1 / self.share - 1)
        if rest >= _SHORTEST_SECONDS:
            while (left := now + rest - time.monotonic()) > 0 and not run.history.stopped:
                time.sleep(min(left, _LONGEST_SECONDS))
            self._awake_since = time.monotonic()
