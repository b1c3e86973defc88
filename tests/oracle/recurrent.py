"""The recurrent layers and their cells in float64.

A random mask cannot be seen from outside these layers, so the generator draws only the rates that
leave nothing to chance. The kernels' tests and the comparison with PyTorch cover the others.
"""

import math
from dataclasses import dataclass

import numpy as np

from tests.oracle.functions import sigmoid
from tests.oracle.kinds import MisfitError, kind, sometimes
from tests.oracle.layers import draw_weighted


def exponential_unit(alpha, scale):
    return (
        lambda x: scale * np.where(x > 0, x, alpha * np.expm1(x)),
        lambda x: scale * np.where(x > 0, 1, alpha * np.exp(x)),
    )


# Each function, and its slope in terms of its input.
FUNCTIONS = {
    "none": (lambda x: x, np.ones_like),
    "relu": (lambda x: np.maximum(x, 0), lambda x: x > 0),
    "sigmoid": (sigmoid, lambda x: sigmoid(x) * sigmoid(-x)),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "relu6": (lambda x: np.clip(x, 0, 6), lambda x: (x > 0) & (x < 6)),
    "leaky_relu": (lambda x: np.maximum(x, 0.01 * x), lambda x: np.where(x < 0, 0.01, 1)),
    "elu": exponential_unit(1, 1),
    "selu": exponential_unit(1.67326324, 1.05070098),
    "softplus": (lambda x: np.logaddexp(0, x), sigmoid),
    "hard_sigmoid": (lambda x: np.clip(x / 6 + 0.5, 0, 1), lambda x: (abs(x) < 3) / 6),
}
GATES = {"rnn": 1, "gru": 3, "lstm": 4}


@dataclass(frozen=True)
class Cell:
    """A step is (a, h, c, W_hh, b_hh) -> (h', c', back), where a = x W_ih + b_ih, and
    back(dh', dc') gives the derivatives of those five."""

    family: str
    hidden_state_activation: str = "tanh"
    recurrent_activation: str = "sigmoid"
    reset_after: bool = True
    gate_order: str = "ifgo"

    def rnn(self, a, h, c, w, b):
        phi, dphi = FUNCTIONS[self.hidden_state_activation]
        total = a + h @ w + b

        def back(dh, dc):
            d = dh * dphi(total)
            return d, d @ w.T, dc, h.T @ d, d.sum(0)

        return phi(total), c, back

    def lstm(self, a, h, c, w, b):
        phi, dphi = FUNCTIONS[self.hidden_state_activation]
        sigma, dsigma = FUNCTIONS[self.recurrent_activation]
        blocks = dict(zip(self.gate_order, np.split(a + h @ w + b, 4, 1), strict=True))
        i, f, g, o = (blocks[name] for name in "ifgo")
        new = sigma(f) * c + sigma(i) * phi(g)

        def back(dh, dc):
            dc = dc + dh * sigma(o) * dphi(new)
            parts = {
                "i": dc * phi(g) * dsigma(i),
                "f": dc * c * dsigma(f),
                "g": dc * sigma(i) * dphi(g),
                "o": dh * phi(new) * dsigma(o),
            }
            d = np.hstack([parts[name] for name in self.gate_order])
            return d, d @ w.T, dc * sigma(f), h.T @ d, d.sum(0)

        return sigma(o) * phi(new), new, back

    def gru(self, a, h, c, w, b):
        phi, dphi = FUNCTIONS[self.hidden_state_activation]
        sigma, dsigma = FUNCTIONS[self.recurrent_activation]
        (az, ar, ag), (wz, wr, wg), (bz, br, bg) = (np.split(each, 3, -1) for each in (a, w, b))
        z, r = az + h @ wz + bz, ar + h @ wr + br
        before, after = (1, sigma(r)) if self.reset_after else (sigma(r), 1)
        recalled = (before * h) @ wg + bg
        g = ag + after * recalled

        def back(dh, dc):
            dz, dg = dh * (h - phi(g)) * dsigma(z), dh * (1 - sigma(z)) * dphi(g)
            through = (dg * after) @ wg.T
            dr = (dg * recalled if self.reset_after else through * h) * dsigma(r)
            return (
                np.hstack([dz, dr, dg]),
                dh * sigma(z) + dz @ wz.T + dr @ wr.T + through * before,
                dc,
                np.hstack([h.T @ dz, h.T @ dr, (before * h).T @ (dg * after)]),
                np.hstack([dz, dr, dg * after]).sum(0),
            )

        return sigma(z) * h + (1 - sigma(z)) * phi(g), c, back

    def unroll(self, a, h, c, w, b, *, reverse=False, factors=None):
        """Every h of a (B, T, ...) sequence, each times its dropout `factors`, and the final c."""
        hs, tape = np.zeros((*a.shape[:2], len(w))), []
        factors = np.ones_like(hs) if factors is None else factors
        for t in range(a.shape[1])[:: -1 if reverse else 1]:
            h, c, step_back = getattr(self, self.family)(a[:, t], h, c, w, b)
            hs[:, t] = h = h * factors[:, t]
            tape.append((t, step_back))

        def back(dhs, dc):
            da, dh, dw, db = np.zeros(a.shape), 0, 0, 0
            for t, step_back in reversed(tape):
                da[:, t], dh, dc, dw_part, db_part = step_back((dh + dhs[:, t]) * factors[:, t], dc)
                dw, db = dw + dw_part, db + db_part
            return da, dh, dc, dw, db

        return hs, c, back


def direction(
    site,
    family,
    x,
    h,
    c,
    prefix="",
    *,
    unit,
    integrate_bias=False,
    dropout_rate=0.0,
    weight_regularizer="none",
    weight_regularizer_constant=1.0,
    weight_decay=0.0,
    bias_decay=0.0,
    disable_bias=False,
    **cell,
):
    """One set of weights over x (B, T, F). Its `back` gives the derivatives of x, h and c."""
    assert dropout_rate <= 0.001
    width = GATES[family] * unit
    l2 = weight_regularizer_constant if weight_regularizer == "l2norm" else 0.0

    def weight(key, rows, variance):
        spread = math.sqrt(3 * variance / rows)
        return site.weight(prefix + key, (rows, width), spread=spread, l2=l2, decay=weight_decay)

    w_ih, w_hh = weight("weight_ih", x.shape[2], 1), weight("weight_hh", unit, 0.25)
    keys = [] if disable_bias else ["bias_h"] if integrate_bias else ["bias_ih", "bias_hh"]
    biases = [site.weight(prefix + key, width, decay=bias_decay) for key in keys]
    b_ih, b_hh, *_ = *biases, np.zeros(width), np.zeros(width)
    hs, c, unrolled_back = Cell(family, **cell).unroll(
        x @ w_ih + b_ih, h, c, w_hh, b_hh, reverse=bool(prefix)
    )

    def back(dhs, dc):
        da, dh, dc, dw, db = unrolled_back(dhs, dc)
        grads = {"weight_ih": np.einsum("btf,btg->fg", x, da), "weight_hh": dw}
        grads |= zip(keys, (da.sum((0, 1)), db), strict=False)
        site.grads |= {prefix + key: grad for key, grad in grads.items()}
        return da @ w_ih.T, dh, dc

    return hs, c, back


def sequence(
    site, family, x, reverse_position=0, *, return_sequences=False, bidirectional=False, **rest
):
    if x.shape[1] != 1:
        raise MisfitError
    zero = np.zeros((len(x), rest["unit"]))
    positions = {"": -1, "reverse_": reverse_position} if bidirectional else {"": -1}
    runs = [
        (
            np.s_[:, :] if return_sequences else np.s_[:, [t]],
            *direction(site, family, x[:, 0], zero, zero, prefix, **rest),
        )
        for prefix, t in positions.items()
    ]

    def back(dy):
        dx = 0
        for (shown, hs, _, half_back), half in zip(runs, np.split(dy, len(runs), 3), strict=True):
            dhs = np.zeros_like(hs)
            dhs[shown] = half[:, 0]
            dx = dx + half_back(dhs, zero)[0]
        return dx[:, None]

    return np.concatenate([hs[shown] for shown, hs, _, _ in runs], 2)[:, None], back


def one_step(site, family, x, *states, **properties):
    if x.shape[1:3] != (1, 1):
        raise MisfitError
    h, c = states[0][:, 0, 0], states[-1][:, 0, 0]
    hs, c, step_back = direction(site, family, x[:, 0], h, c, **properties)

    def back(*dys):
        dx, dh, dc = step_back(dys[0][:, 0], dys[-1][:, 0, 0])
        return [dx[:, None], dh[:, None, None], dc[:, None, None]][: 1 + len(states)]

    return [hs[:, None], c[:, None, None]][: len(states)], back


def draw_cell(family, **choices):
    def draw(random, shape):
        properties = {"unit": shape[2]} | draw_weighted(random)
        properties |= sometimes(
            random, 0.3, hidden_state_activation=["none", "relu", "sigmoid", "tanh"]
        )
        if family != "rnn":  # Unbounded gates would make a sequence overflow.
            properties |= sometimes(random, 0.2, recurrent_activation=["sigmoid", "tanh"])
        if family == "gru":
            properties |= sometimes(random, 0.5, reset_after=[False])
        return properties | sometimes(random, 0.4, integrate_bias=[True], **choices)

    return draw


def draw_sequence(family, **choices):
    draw = draw_cell(
        family,
        unit=[1, 3, 7, 17],
        return_sequences=[True],
        bidirectional=[True],
        dropout_rate=[0.001],
        **choices,
    )
    return {"draw": draw, "shape": (1, 4, 5), "frequency": 2}


def draw_step(family, inputs):
    return {"draw": draw_cell(family), "inputs": (inputs,), "shape": (1, 1, 5), "frequency": 3}


@kind(**draw_sequence("rnn"))
def rnn(site, x, **properties):
    return sequence(site, "rnn", x, **properties)


@kind(**draw_sequence("gru"))
def gru(site, x, **properties):
    return sequence(site, "gru", x, **properties)


@kind(**draw_sequence("lstm", gate_order=["fgio"], full_reverse_state=[True], max_timestep=[1]))
def lstm(site, x, *, full_reverse_state=False, max_timestep=None, **properties):
    return sequence(site, "lstm", x, 0 if full_reverse_state else -1, **properties)


@kind(**draw_step("rnn", 2))
def rnncell(site, x, h, **properties):
    return one_step(site, "rnn", x, h, **properties)


@kind(**draw_step("gru", 2))
def grucell(site, x, h, **properties):
    return one_step(site, "gru", x, h, **properties)


@kind(**draw_step("lstm", 3))
def lstmcell(site, x, h, c, **properties):
    return one_step(site, "lstm", x, h, c, **properties)


def draw_zoneout(random, shape):
    certain = random.choice([{}, {"hidden_state_zoneout_rate": 1}, {"cell_state_zoneout_rate": 1}])
    return draw_cell("lstm")(random, shape) | {"max_timestep": 2, "timestep": 1} | certain


@kind(**draw_step("lstm", 3) | {"draw": draw_zoneout})
def zoneout_lstmcell(
    site,
    x,
    h,
    c,
    *,
    max_timestep,
    timestep,
    hidden_state_zoneout_rate=0,
    cell_state_zoneout_rate=0,
    **properties,
):
    (new_h, new_c), cell_back = one_step(site, "lstm", x, h, c, **properties)
    p, q = (hidden_state_zoneout_rate, cell_state_zoneout_rate) if site.learning else (0, 0)
    assert {p, q} <= {0, 1}

    def back(dh, dc):
        dx, dh_old, dc_old = cell_back((1 - p) * dh, (1 - q) * dc)
        return [dx, dh_old + p * dh, dc_old + q * dc]

    return [p * h + (1 - p) * new_h, q * c + (1 - q) * new_c], back
