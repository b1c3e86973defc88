"""The Flower app: what `flwr run` sends to the server and to each device."""

from pathlib import Path

from flwr.app import MetricRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

import nntrainer_core as nn
import nntrainer_flower


def samples(folder):
    return nn.producer("npy", path=folder / "x.npy", labels=folder / "y.npy")


def load(context):
    """A device's model and data, from the folder that its SuperNode was started with."""
    folder, budget = Path(context.node_config["folder"]), context.run_config["memory-budget"]
    return nn.Model.load(
        folder / "start.safetensors", train_set=samples(folder), threads=1, memory_budget=budget
    )


client = nntrainer_flower.client_app(load)
server = ServerApp()


@server.main()
def main(grid, context):
    folder = Path(context.run_config["folder"])
    model = nn.Model.load(folder / "start.safetensors", threads=1)

    def score_and_save(number, arrays):
        nntrainer_flower.set_arrays(model, arrays)
        model.save(folder / "fleet.safetensors")
        accuracy = model.evaluate(samples(folder)).accuracy
        print(f"Round {number}: accuracy {accuracy:.4f}", flush=True)
        return MetricRecord({"accuracy": accuracy})

    FedAvg(fraction_evaluate=0, min_train_nodes=1, min_available_nodes=1).start(
        grid,
        nntrainer_flower.get_arrays(model),
        num_rounds=context.run_config["rounds"],
        timeout=300,
        evaluate_fn=score_and_save,
    )
