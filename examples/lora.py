"""Learn which `fortunes` file a saying comes from, with LoRA on a pretrained sentence encoder."""

import argparse
import csv
import random
import warnings
from pathlib import Path

import nntrainer_core as nn

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ("computers", "definitions", "people", "songs-poems")
TOKENS, BATCH_SIZE, RANK, ALPHA, RATE, HEAD_FACTOR = 64, 16, 8, 16, 2e-3, 20

warnings.filterwarnings("ignore", ".*lost the end")  # many sayings are longer than TOKENS


def write_tables(fortunes, folder, train, test):
    """train.csv and test.csv, with so many sayings of each file. Returns their rows."""
    tables, seen = {"train": [], "test": []}, {""}
    for name in FILES:
        texts = {" ".join(s.split()) for s in (fortunes / name).read_text("utf-8").split("\n%\n")}
        drawn = random.Random(0).sample(sorted(texts - seen), train + test)
        seen |= texts
        tables["train"] += [(text, name) for text in drawn[:train]]
        tables["test"] += [(text, name) for text in drawn[train:]]
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        with open(folder / f"{name}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("saying", "file"), *rows])
    return tables


def head(**keys):
    return nn.layer("fully_connected", name="head", unit=len(FILES), activation="softmax", **keys)


def with_lora(encoder, folder, steps, **keys):
    return nn.Model(
        [nn.backbone(encoder, input_shape=TOKENS), head()],
        lora="*.attention",
        lora_rank=RANK,
        lora_alpha=ALPHA,
        rate_factors={"head": HEAD_FACTOR},  # its inputs are small: their norm is 1
        loss="cross",
        optimizer="adam",
        scheduler=nn.scheduler(
            "linear", max_learning_rate=RATE, min_learning_rate=0, decay_steps=steps
        ),
        batch_size=BATCH_SIZE,
        train_set=nn.producer("text", path=folder / "train.csv"),
        test_set=nn.producer("text", path=folder / "test.csv"),
        **keys,
    )


def head_alone(encoder, tables, **keys):
    """The baseline: the best accuracy on the test set that a head has in any of 50 epochs."""
    frozen = nn.Model([nn.backbone(encoder, input_shape=TOKENS)], batch_size=BATCH_SIZE, **keys)
    train, test = (
        (frozen.predict([text for text, _ in rows]), [FILES.index(name) for _, name in rows])
        for rows in tables.values()
    )
    adam = nn.optimizer("adam", learning_rate=0.01)
    model = nn.Model([head(input_shape=train[0].shape[1])], loss="cross", optimizer=adam, **keys)
    return max(epoch.validation.accuracy for epoch in model.fit(*train, valid_set=test, epochs=50))


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--fortunes", type=Path, default="/usr/share/games/fortunes")
    parser.add_argument("--folder", type=Path, default="build/sayings")
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--train", type=int, default=200, help="sayings of each file")
    parser.add_argument("--test", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    return parser


def main():
    args = arguments(__doc__).parse_args()
    keys = {"seed": args.seed, "threads": args.threads}
    tables = write_tables(args.fortunes, args.folder, args.train, args.test)
    print(f"A head alone: {head_alone(args.encoder, tables, **keys):.1%}")

    steps = args.epochs * -(-len(tables["train"]) // BATCH_SIZE)
    model = with_lora(args.encoder, args.folder, steps, **keys)
    print(f"LoRA: {model.fit(epochs=args.epochs).test.accuracy:.1%}")
    model.save_adapter(adapter := args.folder / "adapter.safetensors")
    print(f"Saved {adapter} ({adapter.stat().st_size:,} bytes)")


if __name__ == "__main__":
    main()
