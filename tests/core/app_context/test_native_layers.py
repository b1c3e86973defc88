"""What a layer in C can ask for, and what it is given when it runs."""

import gc
import subprocess
import threading
import weakref
from dataclasses import asdict

import numpy as np
import pytest

import nntrainer_core as nn
import nntrainer_sdk
from nntrainer_core.app_context.native import running
from nntrainer_sdk.conformance.suite import collect

SOURCE = r"""
#define _DEFAULT_SOURCE
#include <string.h>
#include <unistd.h>
#include <nntrainer_plugin.h>
#define EACH(i, count) for (size_t i = 0; i < (count); i++)
#define TRY(call) for (const char *problem = (call); problem;) return problem

/* y = x W + b. With `by_row`, forward runs one product for each row, inside a parallel loop. */
static const char *dense_finalize(nn_init *init) {
    nn_shape s = init->input_shape;
    size_t in = s.width, out = s.width = init->properties[0].integer, most = 1;
    size_t rows = nn_size(s) / out, sizes[] = {rows, in, out};
    EACH(i, 3) most = sizes[i] > most ? sizes[i] : most;
    nn_add_output(init, s);
    nn_request_weight(init, (nn_request){"weight", {in, out}, "he_normal"});
    nn_request_weight(init, (nn_request){"bias", {out}, .value = 0.5});
    size_t bytes = nn_gemm_scratch_bytes(init, most, most, most);
    nn_request_scratch(init, bytes * init->threads, NN_FORWARD);
    nn_request_scratch(init, bytes, NN_GRADIENT | NN_DERIVATIVE);
    nn_gradient_reads(init, NN_INPUTS);
    nn_derivative_reads(init, NN_WEIGHTS);
    return NULL;
}
#define SIZES size_t in = run->input_shape.width, out = run->output_shape.width, \
                     rows = nn_size(run->input_shape) / in
static void dense_rows(const void *context, size_t begin, size_t end, size_t task) {
    const nn_run *run = context;
    SIZES, bytes = run->scratch_bytes / run->threads;
    for (size_t i = begin; i < end; i++)
        nn_gemm(run, (nn_product){1, out, in, run->input + i * in, run->weights[0],
                                  run->output + i * out, run->weights[1],
                                  .scratch = (char *)run->scratch + task * bytes,
                                  .scratch_bytes = bytes});
}
static const char *dense_forward(const nn_run *run) {
    SIZES, half = in / 2;
    const float *x = run->input, *w = run->weights[0];
    if (run->properties[1].integer) return nn_parallel_for(run, dense_rows, run, rows, 1e6), NULL;
    TRY(nn_gemm(run, (nn_product){rows, out, half, x, w, run->output, run->weights[1],
                                  .a_stride = in}));
    return nn_gemm(run, (nn_product){rows, out, in - half, x + half, w + half * out, run->output,
                                     .a_stride = in, .accumulate = 1});
}
static const char *dense_gradient(const nn_run *run) {
    SIZES;
    if (run->weights[0] || run->output) return "what the phase does not read is not NULL";
    EACH(j, out) run->grads[1][j] = 0;
    EACH(i, rows * out) run->grads[1][i % out] += run->output_grad[i];
    return nn_gemm(run, (nn_product){in, out, rows, run->input, run->output_grad, run->grads[0],
                                     .a_transposed = 1});
}
static const char *dense_derivative(const nn_run *run) {
    SIZES;
    if (run->input || run->inputs[0]) return "what the phase does not read is not NULL";
    return nn_gemm(run, (nn_product){rows, in, out, run->output_grad, run->weights[0],
                                     run->input_grad, .b_transposed = 1});
}
static const nn_type dense = {"c_dense", .finalize = dense_finalize, .forward = dense_forward,
    .gradient = dense_gradient, .derivative = dense_derivative,
    .properties = (const nn_property[]){{"unit", NN_INT, NULL, "The width.", .at_least = "1"},
                                        {"by_row", NN_BOOL, "false"}, {0}}};

/* (a, b) to (a noise, a + b), counting its training steps. */
static const char *mix_finalize(nn_init *init) {
    EACH(i, 2) nn_add_output(init, init->input_shapes[i]);
    nn_request_state(init, (nn_request){"steps", {1}, .value = 10});
    nn_request_tensor(init, (nn_request){"noise", {nn_sample_size(init->input_shape)},
                                         .lifespan = NN_SCRATCH, .per_sample = 1});
    return NULL;
}
static const char *mix_forward(const nn_run *run) {
    float *noise = run->tensors[0];
    nn_random_uniform(run, noise, nn_sample_size(run->input_shape), 1);
    if (run->training) run->states[0][0]++;
    EACH(i, nn_size(run->input_shape)) {
        run->outputs[0][i] = run->input[i] * (run->training ? noise[i] : 1);
        run->outputs[1][i] = run->input[i] + run->inputs[1][i];
    }
    return NULL;
}
static const char *mix_backward(const nn_run *run) {
    float *noise = run->tensors[0], *const *dx = run->input_grads;
    const float *const *dy = run->output_grads;
    nn_random_uniform(run, noise, nn_sample_size(run->input_shape), 1);
    EACH(i, nn_size(run->input_shape)) {
        if (dx[0]) dx[0][i] = dy[0][i] * (run->training ? noise[i] : 1) + dy[1][i];
        if (dx[1]) dx[1][i] = dy[1][i];
    }
    return NULL;
}
static const nn_type mix = {"mix", .max_inputs = 2, .finalize = mix_finalize,
                            .forward = mix_forward, .backward = mix_backward};

/* Adds noise, and each sample's row in the batch. If `forgets`, it counts the rows from 0. */
static const char *noisy_finalize(nn_init *init) {
    nn_add_output(init, init->input_shape);
    nn_declare(init, NN_INDEPENDENT_SAMPLES);
    return NULL;
}
static const char *noisy_forward(const nn_run *run) {
    size_t size = nn_sample_size(run->input_shape);
    size_t first = run->properties[0].integer ? 0 : run->first_sample;
    nn_random_uniform(run, run->output, size, 0);
    EACH(i, nn_size(run->input_shape)) run->output[i] += run->input[i] + (first + i / size);
    return NULL;
}
static const nn_type noisy = {"noisy", .finalize = noisy_finalize, .forward = noisy_forward,
    .properties = (const nn_property[]){{"forgets", NN_BOOL, "false"}, {0}}};

/* Does what its property `does` says. */
#define DOES(ctx, word) (strcmp(ctx->properties[0].text, word) == 0)
static const char *probe_finalize(nn_init *init) {
    nn_add_output(init, init->input_shape);
    if (DOES(init, "refuse")) return nn_refuse(init, "does", "%s is too %s", init->name, "wide");
    if (DOES(init, "hole")) nn_request_weight(init, (nn_request){"w", {0, 3}});
    if (DOES(init, "dtype")) nn_request_tensor(init, (nn_request){"t", {3}, .dtype = 99});
    if (DOES(init, "layouts")) nn_declare(init, NN_NHWC | NN_ANY_LAYOUT);
    if (DOES(init, "promise")) nn_declare(init, 1 << 20);
    if (DOES(init, "ask")) {
        nn_request_weight(init, (nn_request){"w", {2, 3, 4}, "xavier_normal", .frozen = 1,
                                             .order = {2, 0, 1}, .l2 = 0.5, .decay = 0.25});
        nn_request_label(init, (nn_request){.shape = {5}, .dtype = NN_INT64, .bounded = 1,
                                            .high = 9});
        nn_request_tensor(init, (nn_request){"t", {7}, .dtype = NN_UINT8, .per_sample = 1,
                                             .lifespan = NN_BACKWARD_SCRATCH});
        nn_request_scratch(init, 100, NN_FORWARD | NN_BACKWARD);
        nn_gradient_reads(init, NN_NOTHING);
        nn_derivative_reads(init, NN_INPUT(1) | NN_OUTPUT(27) | NN_WEIGHTS);
        nn_declare(init, NN_IN_PLACE | NN_VIEW | NN_NHWC);
        nn_declare(init, NN_INDEPENDENT_SAMPLES);
    }
    nn_keep(init, &init->input_shape.batch, sizeof(size_t));
    return NULL;
}
static const char *probe_forward(const nn_run *run) {
    const nn_value *p = run->properties;
    float *y = run->output;
    if (DOES(run, "fail")) return nn_fail(run, "found %g", run->input[0]);
    if (DOES(run, "gemm")) nn_gemm(run, (nn_product){1, 1, 1, run->input, run->input, y});
    if (DOES(run, "null")) nn_gemm(run, (nn_product){1, 1, 1, run->input, run->weights[0], y});
    if (DOES(run, "key")) return y[0] = run->random_key % 1000003, NULL;
    if (DOES(run, "wait")) {
        fclose(fopen(p[3].text, "w"));
        EACH(i, 5000) if (access(p[3].text, F_OK) == 0) usleep(1000); else return NULL;
        return "no Python ran meanwhile";
    }
    float seen[] = {p[1].integer, p[2].number, strlen(p[3].text), run->batch, run->threads,
                    *(const size_t *)run->kept};
    EACH(i, nn_size(run->input_shape)) y[i] = seen[i % 6];
    return NULL;
}
static const nn_type probe = {"probe", .finalize = probe_finalize, .forward = probe_forward,
    .properties = (const nn_property[]){{"does", NN_TEXT, ""}, {"count", NN_INT, "-3"},
        {"ratio", NN_FLOAT, "0.5", .above = "0", .below = "1"}, {"file", NN_PATH, "x"}, {0}}};

NN_PLUGINS(&dense, &mix, &noisy, &probe)
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "layers.so"
    command = ["cc", "-shared", "-fPIC", f"-I{nntrainer_sdk.get_include()}", "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    app = nn.AppContext()
    app.load_library(path)
    return app


def probe(app, **properties):
    layer = app.create(nn.Layer, "probe", name="it", input_shape=6, **properties)
    return nn.Model([layer], batch_size=4, threads=3, app_context=app)


@pytest.mark.parametrize(
    ("name", "case"),
    [("c_dense", {"unit": 5, "input_shape": "2:3:7"}), ("mix", {"input_shape": "1:2:3,1:2:3"})],
)
def test_it_passes_the_conformance_suite(app, name, case):
    report = nntrainer_sdk.check(name, [case], app_context=app)
    assert report.passed, report.failures


@pytest.mark.parametrize(("forgets", "status"), [(False, "passed"), (True, "failed")])
def test_a_micro_batch_tells_it_the_first_sample(app, forgets, status):
    items = collect("noisy", [{"forgets": forgets, "input_shape": "2:3"}], app_context=app)
    assert [i.run().status for i in items if i.check.name == "micro_batched"] == [status]


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_the_cores_gemm_gives_the_product(app, by_row, threads):
    layer = app.create(nn.Layer, "c_dense", name="it", unit=33, by_row=by_row, input_shape=65)
    model = nn.Model([layer], batch_size=40, threads=threads, app_context=app)
    x = np.random.default_rng(0).normal(size=(47, 65))
    np.testing.assert_allclose(model.predict(x), x @ model.weights["it/weight"] + 0.5, atol=1e-5)


def test_it_sees_its_properties_what_it_kept_and_the_batch_at_hand(app, tmp_path):
    seen = probe(app, ratio="0.25", file=tmp_path).predict(np.zeros((5, 6)))
    common = [-3, 0.25, len(bytes(tmp_path))]
    np.testing.assert_array_equal(seen, [[*common, 4, 3, 4]] * 4 + [[*common, 1, 3, 4]])


def test_its_properties_are_checked_like_any_others(app):
    assert app.find(nn.Layer, "c_dense").declared_properties()["unit"].help == "The width."
    with pytest.raises(nn.Error, match="unit: no value was given"):
        app.create(nn.Layer, "c_dense")
    with pytest.raises(nn.Error, match=r"ratio: found 1, .* above 0\.0 and below 1\.0"):
        probe(app, ratio=1)
    with pytest.raises(nn.Error, match=r"\[it\] count: .* fits in 64 bits"):
        probe(app, count=2**63).plan()
    with pytest.raises(nn.Error, match=r"\[it\] does: found a NUL"):
        probe(app, does="a\0b").plan()


def test_every_request_and_declaration_reaches_the_core(app):
    def context():
        modes = {"training": True, "needs_derivative": True, "outputs_used": 1, "threads": 1}
        return nn.InitContext("it", [nn.Shape(2, 1, 1, 6)], **modes)

    found, expected = context(), context()
    app.create(nn.Layer, "probe", does="ask").finalize(found)
    expected.set_output([6])
    expected.request_weight(
        "w", (2, 3, 4), init="xavier_normal", trainable=False, order=(2, 0, 1), l2=0.5, decay=0.25
    )
    expected.request_label([5], dtype=np.int64, bounds=(0, 9))
    expected.request_tensor("t", [7], dtype=np.uint8, lifespan="backward", per_sample=True)
    expected.request_scratch(100, "forward")
    expected.request_scratch(100, "backward")
    expected.declare(gradient_reads=[], derivative_reads=["input(1)", "output(27)", "weights"])
    expected.declare(in_place=True, view=True, layout="nhwc", independent_samples=True)

    def fields(contract):
        requests = [*contract.weights.values(), *contract.tensors.values()]
        # Tensors compare by identity.
        return vars(contract) | {"weights": list(map(asdict, requests)), "tensors": None}

    assert fields(found.contract) == fields(expected.contract)


@pytest.mark.parametrize(
    ("does", "message"),
    [
        ("refuse", r"\[it\] does: it is too wide"),
        ("hole", r"\[it\]: found the shape 0:3"),
        ("dtype", r"a dtype that nntrainer_plugin\.h does not define"),
        ("promise", r"a promise that nntrainer_plugin\.h does not define"),
        ("layouts", "both NN_NHWC and NN_ANY_LAYOUT"),
        ("fail", r"\[it\]: found 7"),
        ("gemm", r"\[it\]: nn_gemm has too little scratch"),
        ("null", r"\[it\]: nn_gemm was given NULL"),
    ],
)
def test_what_goes_wrong_in_c_is_an_error_that_names_the_node(app, does, message):
    with pytest.raises(nn.Error, match=message):
        probe(app, does=does).predict(np.full((1, 6), 7))


def test_it_is_not_given_more_inputs_than_it_takes(app):
    layer = app.create(nn.Layer, "c_dense", unit=2, input_shape="3,3")
    with pytest.raises(nn.Error, match="found 2 inputs, but this layer takes one"):
        nn.Model([layer], app_context=app).plan()


def test_the_random_key_is_that_of_the_step_and_the_node(app):
    class Keyed(app.find(nn.Layer, "probe")):
        def forward(self, ctx):
            super().forward(ctx)
            seen.append((ctx.output.item(), ctx.random_key() % 1000003))

    seen = []
    layers = [Keyed(does="key", input_shape=1), nn.layer("fully_connected", unit=1)]
    model = nn.Model(layers, loss="mse", optimizer=nn.optimizer("sgd", learning_rate=0))
    for _ in range(2):
        model.train_step([[0]], [[0]])
    assert seen[0][0] == seen[0][1] != seen[1][0] == seen[1][1]


def test_a_state_changes_only_in_training(app):
    layers = [
        nn.layer("fully_connected", name="a", unit=2, input_shape=2),
        app.create(nn.Layer, "mix", name="it", input_layers="a,a"),
        nn.layer("addition", input_layers="it(0),it(1)"),
    ]
    model, x = nn.Model(layers, loss="mse", optimizer="sgd", app_context=app), np.ones((1, 2))
    model.train_step(x, x)
    model.predict(x)
    model.train_step(x, x)
    assert model.weights["it/steps"] == [12]


def test_python_runs_while_c_does(app, tmp_path):
    """The layer makes a file, and waits for a Python thread to remove it."""
    flag, done = tmp_path / "flag", threading.Event()

    def remove():
        while not done.wait(0.001):
            flag.unlink(missing_ok=True)

    (thread := threading.Thread(target=remove)).start()
    try:
        probe(app, does="wait", file=flag).predict(np.zeros((1, 6)))
    finally:
        done.set()
        thread.join()


def test_nothing_of_a_model_outlives_it(app):
    gc.collect()
    before, model, arenas = len(running._bound), probe(app), []
    with model.watch(lambda view, run: (arenas.append(weakref.ref(view.arena)), run())):
        model.predict(np.zeros((1, 6)))
    assert len(running._bound) == before + 1
    del model
    gc.collect()
    assert len(running._bound) == before
    assert arenas[0]() is None
