"""Train an LSTM to predict the next character of some text files, and let it write."""

import argparse
from pathlib import Path

import numpy as np

import nntrainer_core as nn

LENGTH = 64  # characters that the model sees at once
BATCH_SIZE = 32


def network(letters, unit, steps, threads):
    return nn.Model(
        [
            nn.layer("embedding", input_shape=LENGTH, in_dim=letters, out_dim=32),
            nn.layer("lstm", unit=unit, return_sequences=True),
            nn.layer("fully_connected", unit=letters, activation="softmax"),
        ],
        loss="cross",
        optimizer="adam",
        scheduler=nn.scheduler(
            "linear", max_learning_rate=0.01, min_learning_rate=0, decay_steps=steps
        ),
        clip_grad_by_norm=50,
        batch_size=BATCH_SIZE,
        threads=threads,
    )


def write(model, start, count):
    """The LSTM keeps no state between calls, so it reads the last LENGTH characters anew."""
    rng, codes = np.random.default_rng(0), list(start)
    for _ in range(count):
        odds = model.predict([codes[-LENGTH:]])[0, -1].astype(float) ** 2  # favours the likely
        codes.append(rng.choice(len(odds), p=odds / odds.sum()))
    return codes[len(start) :]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="UTF-8 text")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--unit", type=int, default=192, help="the width of the LSTM")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()

    text = " ".join(" ".join(path.read_text("utf-8").split()) for path in args.files)
    alphabet, codes = np.unique([c for c in text if c.isprintable()], return_inverse=True)
    if len(codes) <= 10 * LENGTH:
        parser.error(f"the text needs more than {10 * LENGTH} characters")

    # Each piece is one longer than the input, as the labels are the same text one step on.
    pieces = np.lib.stride_tricks.sliding_window_view(codes, LENGTH + 1)[::LENGTH]
    train, test = np.delete(pieces, np.s_[::10], axis=0), pieces[::10]
    print(f"{len(codes):,} characters of {len(alphabet)} kinds, with a tenth held out")

    steps = args.epochs * -(-len(train) // BATCH_SIZE)
    model = network(len(alphabet), args.unit, steps, args.threads)
    for _ in range(args.epochs):
        model.fit(train[:, :-1], train[:, 1:])
        score = model.evaluate(test[:, :-1], test[:, 1:])
        bits = score.loss / LENGTH / np.log(2)  # a sample's loss is the sum over its characters
        print(f"epoch {model.epoch}: {bits:.2f} bits a character, {score.accuracy:.1%} right")

    counts = 1 + np.bincount(train[:, 1:].ravel(), minlength=len(alphabet))
    bits = -np.log2(counts / counts.sum())[test[:, 1:]].mean()
    right = (test[:, 1:] == counts.argmax()).mean()
    print(f"letter frequencies: {bits:.2f} bits a character, {right:.1%} right")
    print("".join(alphabet[write(model, test[0], 200)]))


if __name__ == "__main__":
    main()
