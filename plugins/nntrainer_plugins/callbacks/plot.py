import math
from pathlib import Path

import nntrainer_core as nn
from nntrainer_plugins.pictures import SUFFIXES, check_picture, picture

_MAX_POINTS = 2000  # each checkpoint holds them


class Plot(nn.Callback):
    """Draws the learning curves when the run ends or is stopped, with the epochs before a resume.

    It needs the extra `plot`. Matplotlib is loaded only after training.
    """

    path: Path = nn.prop(help="A .png, .svg or .pdf file.")

    examples = (nn.Example(setup=lambda folder: {"path": folder / "curves.svg"}),)

    _ready = False

    def validate(self) -> None:
        if self.path.suffix.lower() not in SUFFIXES:
            raise nn.Error(f"found {self.path}, but it needs {' or '.join(SUFFIXES)}", key="path")

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        check_picture(self.path)
        self._ready = True

    def on_epoch_end(self, run: nn.TrainingRun) -> None:
        result, points = run.history[-1], run.state.setdefault("plot", [])
        if points and points[-1][0] == result.epoch:
            return  # a second plot, to another file, shares the points
        score = result.validation
        values = [result.loss, *((score.loss, score.accuracy) if score else (None, None))]
        points.append(
            [result.epoch, *(v if v is None or math.isfinite(v) else None for v in values)]
        )
        if len(points) > _MAX_POINTS:
            # The point whose neighbours are nearest goes, which keeps the rest evenly spread.
            del points[
                min(range(1, _MAX_POINTS), key=lambda i: points[i + 1][0] - points[i - 1][0])
            ]

    def on_fit_end(self, run: nn.TrainingRun) -> None:
        ready, self._ready = self._ready, False
        if ready and run.state.get("plot"):
            self._draw(run.state["plot"])

    def _draw(self, points: list[list[float | None]]) -> None:
        import numpy as np
        from matplotlib.ticker import MaxNLocator, PercentFormatter

        epochs, loss, valid_loss, accuracy = np.array(points, float).T
        panels = 1 if np.isnan(accuracy).all() else 2
        with picture(self.path, 1 + 4.5 * panels, 3.8) as figure:
            axes = figure.subplots(1, panels, squeeze=False)[0]
            marker = "o" if len(points) <= 40 else ""
            axes[0].plot(epochs, loss, marker=marker, markersize=3, label="training")
            if not np.isnan(valid_loss).all():
                axes[0].plot(
                    epochs, valid_loss, "--", marker=marker, markersize=3, label="validation"
                )
            axes[0].set_ylabel("loss")
            axes[0].legend(frameon=False)
            if panels == 2:
                axes[1].plot(epochs, accuracy, "C1--", marker=marker, markersize=3)
                axes[1].set_ylabel("validation accuracy")
                axes[1].yaxis.set_major_formatter(PercentFormatter(1))
            for each in axes:
                each.set_xlabel("epoch")
                each.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
                each.grid(alpha=0.3)
