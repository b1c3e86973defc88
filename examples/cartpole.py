"""Balance Gymnasium's CartPole by deep Q-learning (Mnih et al., 2015)."""

import argparse

import gymnasium
import numpy as np

import nntrainer_core as nn

DISCOUNT = 0.98
BATCH_SIZE = 128
ROUND, UPDATES = 50, 16  # so many steps of play, then so many of learning
SCALE = np.float32([1, 1, 10, 1])  # the pole has fallen at an angle of only 0.2


def q_network(updates, seed):
    """From a state, the reward that is still to come after each of the two actions."""
    return nn.Model(
        [
            nn.layer("fully_connected", input_shape=4, unit=64, activation="relu"),
            nn.layer("fully_connected", unit=64, activation="relu"),
            nn.layer("fully_connected", unit=2),
        ],
        loss="mse",
        optimizer="adam",
        scheduler=nn.scheduler(
            "linear", max_learning_rate=0.003, min_learning_rate=0, decay_steps=updates
        ),
        batch_size=BATCH_SIZE,
        seed=seed,
        threads=1,  # too small to share out
    )


def learn(model, memory, rng):
    """Fit Q(state, action) to reward + discount * max Q(next state), on remembered steps."""
    steps = rng.choice(memory, UPDATES * BATCH_SIZE)
    # All targets are worked out before the first update, so no second network is needed.
    future = model.predict(steps["after"]).max(axis=1) * ~steps["fell"]
    targets = model.predict(steps["state"])  # the action not taken keeps its value
    targets[np.arange(len(steps)), steps["action"]] = steps["reward"] + DISCOUNT * future
    model.fit(steps["state"], targets)


def train(env, steps, seed):
    model, rng = q_network(steps // ROUND * UPDATES, seed), np.random.default_rng(seed)
    fields = {"state": "4f4", "action": "i4", "reward": "f4", "after": "4f4", "fell": "?"}
    memory = np.zeros(steps, list(fields.items()))
    state, _ = env.reset(seed=seed)
    for step in range(steps):
        explores = rng.random() < max(0.05, 1 - 5 * step / steps)
        action = rng.integers(2) if explores else model.predict(state[None]).argmax()
        after, reward, fell, timed_out, _ = env.step(action)
        memory[step] = state, action, reward, after, fell
        state = env.reset()[0] if fell or timed_out else after
        if (step + 1) % ROUND == 0:
            learn(model, memory[: step + 1], rng)
    return model


def mean_steps(env, policy, episodes):
    steps = 0
    for episode in range(episodes):
        state, _ = env.reset(seed=1000 + episode)
        fell = timed_out = False
        while not (fell or timed_out):
            state, _, fell, timed_out, _ = env.step(policy(state))
            steps += 1
    return steps / episodes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000, help="of play, to learn from")
    parser.add_argument("--episodes", type=int, default=10, help="to score")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    env = gymnasium.make("CartPole-v1")
    env = gymnasium.wrappers.TransformObservation(env, lambda state: state * SCALE, None)
    rng = np.random.default_rng(args.seed)
    model = train(env, args.steps, args.seed)
    policies = {
        "random": lambda state: rng.integers(2),
        "learned": lambda state: model.predict(state[None]).argmax(),
    }
    for name, policy in policies.items():
        print(f"{name} policy: up for {mean_steps(env, policy, args.episodes):.0f} of 500 steps")


if __name__ == "__main__":
    main()
