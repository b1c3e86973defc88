"""The client, called as a SuperNode calls it."""

import tracemalloc
from hashlib import sha256

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import strategy
from flwr.supercore.task_identity import TaskIdentity

import nntrainer_core as nn
from nntrainer_flower import client_app, get_arrays, set_arrays
from tests.support import dense, source

TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

X = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
Y = np.arange(40) % 3


def network(**keywords):
    layers = [
        source(6),
        dense(8, name="body"),
        nn.layer("batch_normalization", name="norm", activation="relu"),
        nn.layer("dropout", dropout_rate=0.2),
        dense(3, name="head", activation="softmax"),
    ]
    usual = {"optimizer": "adam", "train_set": (X, Y), "batch_size": 8, "threads": 1}
    return nn.Model(layers, loss="cross", **usual | keywords)


def new_context():
    return Context(1, 1, {}, RecordDict(), {})


def ask(load, arrays, kind="train", context=None, config=None, **keywords):
    content = RecordDict({"arrays": arrays, "config": ConfigRecord(config or {})})
    message = Message(content, dst_node_id=1, message_type=kind)
    return client_app(lambda _: load(), **keywords)(message, context or new_context())


def values(arrays):
    return {name: array.numpy() for name, array in arrays.items() if ":" not in name}


NORM = ["norm/moving_mean", "norm/moving_variance", "norm/gamma", "norm/beta"]


@pytest.mark.parametrize(
    ("keys", "sent"),
    [
        ({}, ["body/weight", "body/bias", *NORM, "head/weight", "head/bias"]),
        ({"train_only": "head"}, ["head/weight", "head/bias"]),
        ({"train_only": "norm"}, NORM),
        ({"lora": "body", "lora_rank": 2, "freeze": "norm, head"}, ["body/loraA", "body/loraB"]),
    ],
)
def test_a_round_is_a_fit_from_the_servers_weights_and_sends_only_what_trains(keys, sent):
    server = network(**keys)
    server.weights[sent[0]] = server.weights[sent[0]] + 0.25
    reply = ask(lambda: network(**keys), get_arrays(server), config={"local-epochs": 2})
    history = server.fit(epochs=2)
    np.testing.assert_equal(values(reply.content["arrays"]), {n: server.weights[n] for n in sent})
    assert dict(reply.content["metrics"]) == {"num-examples": 40, "loss": history.loss[-1]}


@pytest.mark.parametrize("accumulate_steps", [1, 2])
def test_rounds_go_on_with_the_order_and_the_rates(accumulate_steps):
    def load():
        rates = nn.scheduler("exponential", learning_rate=0.1, decay_rate=0.5, decay_steps=3)
        layers = [source(6), dense(3, activation="softmax")]
        keys = {"batch_size": 8, "accumulate_steps": accumulate_steps, "train_set": (X, Y)}
        return nn.Model(layers, loss="cross", optimizer="sgd", scheduler=rates, **keys)

    whole, context = load(), new_context()
    arrays = get_arrays(whole)
    for _ in range(3):
        arrays = ask(load, arrays, context=context).content["arrays"]
    whole.fit(epochs=3)
    np.testing.assert_equal(values(arrays), dict(whole.weights))


def test_a_round_starts_with_a_fresh_optimizer():
    used, start = network(), get_arrays(network())
    used.fit()
    replies = [ask(load, start).content["arrays"] for load in (lambda: used, network)]
    np.testing.assert_equal(*map(values, replies))


def test_evaluation_scores_the_servers_weights():
    (server := network()).fit()
    reply = ask(lambda: network(valid_set=(X[:9], Y[:9])), get_arrays(server), "evaluate")
    score = server.evaluate(X[:9], Y[:9])
    expected = {"num-examples": 9, "loss": score.loss, "accuracy": score.accuracy}
    assert {key: dict(each) for key, each in reply.content.items()} == {"metrics": expected}


def bias(array):
    return lambda arrays: arrays.update({"head/bias": array})


DAMAGE = {
    "has the shape (4,), but the model needs (3,)": bias(Array(np.zeros(4, np.float32))),
    "has the shape (1, 3)": bias(Array(np.zeros((1, 3), np.float32))),
    "'head/bias' holds NaN": bias(Array(np.float32([0, np.nan, 0]))),
    "or infinity": bias(Array(np.float64([0, 1e300, 0]))),
    "floating-point": bias(Array(np.arange(3))),
    "is not an array": bias(Array("float32", (3,), "numpy.ndarray", b"\x93NUMPY cut short")),
    "lack 'head/bias'": lambda arrays: arrays.pop("head/bias"),
    "Did you mean 'head/bias'": lambda arrays: arrays.update(
        {"head/bais": arrays.pop("head/bias")}
    ),
    "do not say which model": lambda arrays: arrays.pop([*arrays][-1]),
    "there are none": lambda arrays: arrays.clear(),
}


@pytest.mark.parametrize("kind", ["train", "evaluate"])
@pytest.mark.parametrize("reason", DAMAGE)
def test_bad_arrays_are_all_refused_and_the_client_keeps_its_own(reason, kind):
    (own := network()).fit()
    before, arrays = dict(own.weights), get_arrays(network(seed=1))
    DAMAGE[reason](arrays)
    assert reason in ask(lambda: own, arrays, kind).error.reason
    np.testing.assert_equal(dict(own.weights), before)
    assert own.epoch == 1


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"seed": 1}, "another base"),
        ({"class_names": "a, c, b"}, "other class_names"),
        ({"input_scaling": [{"mean": 1, "std": 2}]}, "input_scaling"),
    ],
)
def test_a_client_that_differs_in_what_is_not_sent_refuses(keys, reason):
    agreed = {"train_only": "head", "class_names": "a, b, c"}
    reply = ask(lambda: network(**agreed | keys), get_arrays(network(**agreed)))
    assert reason in reply.error.reason


def test_the_mark_of_version_1_stays_as_it_is():
    """Devices are not all upgraded on the same day."""
    keys = {"class_names": "a, b", "input_scaling": [{"mean": 1, "std": 2}], "freeze": "*/bias"}
    mark = [*get_arrays(nn.Model([source(2), dense(2, name="fc")], **keys))][-1]
    base = b"fc/bias 2\n" + bytes(4)
    data = b'{"class_names": ["a", "b"], "data_notes": {}, "input_scaling": {"0": [1.0, 2.0]}}'
    assert mark == f"nntrainer:1:{sha256(base).hexdigest()}:{sha256(data).hexdigest()}"


def test_a_base_in_16_bits_is_the_same_base():
    start = get_arrays(network(train_only="head"))
    assert ask(lambda: network(train_only="head", bfloat16="frozen_weights"), start).has_content()


def test_a_client_does_not_learn_a_scaling_of_its_own(tmp_path):
    np.savez(tmp_path / "own.npz", x=X, y=Y)
    data = nn.producer("npy", path=tmp_path / "own.npz", standardize=True)
    reply = ask(lambda: network(train_set=data), get_arrays(network()))
    assert "would take its input_scaling from its own data" in reply.error.reason

    (agreed := network()).fit(data, epochs=0)
    agreed.save(start := tmp_path / "start.safetensors")
    assert ask(lambda: nn.Model.load(start, train_set=data), get_arrays(agreed)).has_content()


def test_an_error_about_the_clients_data_stays_on_the_client(caplog):
    reply = ask(lambda: network(train_set=(X, Y + 7654)), get_arrays(network()))
    assert "765" in caplog.text
    assert reply.error.reason == "the client's own model or data failed. Its log says why."


@pytest.mark.parametrize("epochs", [0, 1.5, "2", True])
def test_local_epochs_must_be_a_count(epochs):
    reply = ask(network, get_arrays(network()), config={"local-epochs": epochs})
    assert "local-epochs is" in reply.error.reason


def test_a_round_that_is_stopped_counts_the_samples_that_it_used():
    class Stop:
        def on_step_end(self, run):
            if run.samples == 16:
                run.stop()

    reply = ask(network, get_arrays(network()), callbacks=[Stop()])
    assert reply.content["metrics"]["num-examples"] == 16


def test_ruined_weights_are_not_sent():
    class Ruin:
        def on_epoch_end(self, run):
            run.model.weights["head/bias"] = [0, np.inf, 0]

    assert "NaN or infinity" in ask(network, get_arrays(network()), callbacks=[Ruin()]).error.reason


class ThreeClients:
    """Stands in for the grid, so that each strategy costs no processes."""

    def __init__(self, load):
        self.app, self.contexts = client_app(load), {i: new_context() for i in (1, 2, 3)}

    def get_node_ids(self):
        return [*self.contexts]

    def send_and_receive(self, messages, timeout):
        replies = [self.app(each, self.contexts[each.metadata.dst_node_id]) for each in messages]
        assert not any(reply.has_error() for reply in replies)
        return replies


@pytest.mark.parametrize("name", ["FedAvg", "FedAvgM", "FedAdam", "FedMedian", "FedTrimmedAvg"])
def test_flowers_strategies_train_an_adapter_that_can_be_saved(name, tmp_path):
    network().save(base := tmp_path / "base.safetensors")
    keys = {"lora": "body", "train_only": "head", "train_set": (X, Y), "valid_set": (X, Y)}
    model, grid = nn.Model.load(base, **keys), ThreeClients(lambda _: nn.Model.load(base, **keys))
    before = model.evaluate().loss
    set_arrays(model, getattr(strategy, name)().start(grid, get_arrays(model), 2).arrays)
    model.save_adapter(tmp_path / "adapter.safetensors")
    assert (
        nn.Model.load(base, adapter=tmp_path / "adapter.safetensors").evaluate(X, Y).loss < before
    )


def test_a_round_keeps_its_budget_and_copies_no_frozen_weight():
    x = np.zeros((64, 2048), np.float32)

    def load():
        layers = [source(2048), dense(2048), dense(3, name="head", activation="softmax")]
        keys = {"train_only": "head", "train_set": (x, Y[:1].repeat(64)), "batch_size": 64}
        return nn.Model(layers, loss="cross", optimizer="adam", memory_budget="min", **keys)

    model, start = load(), get_arrays(load())
    arena_bytes = model.plan().arena_bytes
    ask(lambda: model, start)  # what is imported on first use does not count
    tracemalloc.start()
    reply = ask(lambda: model, start)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reply.has_content()
    assert model.plan().arena_bytes == arena_bytes
    assert peak_bytes < 4 * 2**20  # the frozen matrix has 16 MiB, and is hashed in pieces


def test_misuse_is_an_error():
    with pytest.raises(nn.Error, match="needs a function"):
        client_app(network())
    with pytest.raises(nn.Error, match="needs Flower's ArrayRecord"):
        set_arrays(network(), {})
    with pytest.raises(nn.Error, match="none of the model's weights trains"):
        set_arrays(network(freeze="*"), ArrayRecord())
