import nntrainer_core as nn


class Accumulate(nn.Callback):
    """Updates once for several batches, by setting the model's `accumulate_steps`, which stays."""

    steps: int = nn.prop(at_least=1, help="Batches for each update.")

    examples = (nn.Example(steps=2),)

    def on_fit_begin(self, run: nn.TrainingRun) -> None:
        run.model.accumulate_steps = self.steps
