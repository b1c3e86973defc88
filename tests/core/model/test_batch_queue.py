import os
import threading

import numpy as np
import pytest

import nntrainer_core as nn
from tests.core.model.runs import At, Indexed, Seekable, Stream, X, Y, holds_in_a_child, stateful
from tests.support import same_weights

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    before = threading.enumerate()
    yield
    assert set(threading.enumerate()) <= set(before)  # an earlier test's may have ended


def meddle(run):
    model = run.model
    model.evaluate(Indexed())
    if model.iteration == 4:
        model.set_trainable("conv", False)
    else:
        model.batch_size = {1: 3, 2: 7, 6: 2, 7: 5}[model.iteration]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("source", [Indexed, Stream])
def test_the_queue_changes_no_result_even_if_a_callback_plans_again(source, drop_last):
    found = []
    for depth in (0, 1, 4):
        model, callbacks = stateful(drop_last=drop_last), [At(1, 2, 4, 6, 7, action=meddle)]
        data = source(buffer_size=depth)
        history = model.fit(data, valid_set=data, epochs=2, callbacks=callbacks)
        found.append((model, [(each.loss, each.samples, each.validation) for each in history]))
    for model, results in found[1:]:
        assert results == found[0][1]
        assert same_weights(model, found[0][0])


def test_the_next_batch_is_read_into_the_arena_during_a_step():
    second_read, arenas, log = threading.Event(), [], []

    class Log:
        def append(self, entry):
            log.append(entry)
            if len(log) == 2:
                second_read.set()

    def watcher(view, run):
        assert second_read.wait(60)
        arenas.append(view.arena)
        run()

    model = stateful()
    with model.watch(watcher):
        model.fit(Indexed(log=Log()))
    assert all(thread is not threading.current_thread() for thread, _, _ in log)
    assert all(np.shares_memory(inputs, arenas[0]) for _, _, inputs in log)


def test_the_plan_counts_the_queue():
    bare, plan = stateful().plan(), stateful(train_set=Indexed(buffer_size=3)).plan()
    batch_bytes = 4 * 72 * 4 + 64
    assert plan.arena_bytes - bare.arena_bytes == 3 * batch_bytes
    assert sum(plan.peak_bytes_by_kind.values()) == plan.lower_bound_bytes
    model = stateful()
    model.fit(X, Y)
    assert model.plan().arena_bytes == bare.arena_bytes


@pytest.mark.parametrize("depth", [0, 3])
def test_an_exception_comes_in_its_turn_with_its_sample(depth):
    model = stateful()
    with pytest.raises(nn.Error, match="OSError: camera, at sample 14 ") as caught:
        model.fit(Indexed(fails_at=14, buffer_size=depth), shuffle=False)
    assert isinstance(caught.value.__cause__, OSError)
    assert model.iteration == 3


def test_a_callback_that_raises_ends_the_thread():
    with pytest.raises(ZeroDivisionError):
        stateful().fit(Seekable(buffer_size=2), callbacks=[At(1, action=lambda _: 1 / 0)])


def test_a_generator_that_calls_the_model_from_the_queue_is_refused():
    def samples():
        yield X, model.predict(X)

    model = stateful()
    with pytest.raises(nn.Error, match="set its buffer_size to 0"):
        model.fit(nn.producer("iterable", samples=samples, buffer_size=1))
    assert model.fit(samples)[0].samples == 22


@pytest.mark.parametrize("depth", [0, 8])
def test_a_dropped_batch_is_not_read(depth):
    stateful(drop_last=True).fit(Indexed(log=(log := []), buffer_size=depth))
    assert [len(indices) for _, indices, _ in log] == [4] * 5


def test_both_sides_of_a_fork_in_a_callback_finish_the_run():
    whole, model, forked = stateful(), stateful(), []
    whole.fit(Stream(), epochs=2)
    fork = At(2, action=lambda _: forked.append(os.fork()))
    try:
        model.fit(Stream(buffer_size=3), epochs=2, callbacks=[fork])
    finally:
        if forked == [0]:
            os._exit(not same_weights(model, whole))
    assert os.waitpid(forked[0], 0)[1] == 0
    assert same_weights(model, whole)


def test_two_threads_and_a_child_give_what_each_gives_alone():
    def train(model):
        model.fit(Indexed(), epochs=4)
        return model

    alone = [train(stateful(seed=seed, threads=2)) for seed in (1, 2)]
    together = [stateful(seed=seed, threads=2) for seed in (1, 2)]
    assert holds_in_a_child(lambda: same_weights(train(together[0]), alone[0]))
    in_step = At(*range(25), action=lambda _, both=threading.Barrier(2): both.wait(60))  # noqa: B008
    keywords = {"epochs": 4, "callbacks": [in_step]}
    threads = [threading.Thread(target=m.fit, args=[Indexed()], kwargs=keywords) for m in together]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(map(same_weights, together, alone))


def test_a_child_refuses_only_the_model_that_another_thread_was_using():
    busy, idle, meeting = stateful(), stateful(), threading.Barrier(2)
    pause = At(1, action=lambda _: (meeting.wait(60), meeting.wait(60)))
    thread = threading.Thread(target=lambda: busy.fit(Indexed(), callbacks=[pause]))

    def child():
        with pytest.raises(nn.Error, match="another thread was using this model"):
            busy.predict(X)
        return idle.fit(Indexed())

    thread.start()
    meeting.wait(60)
    held = holds_in_a_child(child)
    meeting.wait(60)
    thread.join()
    assert held
    assert busy.epoch == 1


def test_a_budget_includes_the_queue():
    keywords = {"train_set": Indexed(buffer_size=2), "batch_size": 16}
    least, most = (stateful(memory_budget=each, **keywords).plan() for each in ("min", None))
    assert least.queue_bytes == most.queue_bytes > 0
    for budget in np.linspace(least.arena_bytes, most.arena_bytes, 4).astype(int).tolist():
        model = stateful(memory_budget=budget, **keywords)
        model.fit()
        assert model.plan().arena_bytes <= budget
