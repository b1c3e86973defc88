"""Transfer learning: a new head on a frozen backbone, whose features are computed only once."""

import argparse
from pathlib import Path

import nntrainer_core as nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="with the folders train and test, each of classes")
parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
parser.add_argument("--learning-rate", type=float, default=0.003)
parser.add_argument("--threads", type=int)
args = parser.parse_args()

train, test = (nn.producer("images", path=args.data / part) for part in ("train", "test"))
classes = sum(each.is_dir() for each in (args.data / "train").iterdir())
fronts = {
    "pixels alone": nn.layer("input", input_shape="1:28:28", flatten=True),
    "the backbone": nn.backbone(args.backbone),
}
for title, front in fronts.items():
    model = nn.Model(
        [front, nn.layer("fully_connected", unit=classes, activation="softmax")],
        loss="cross",
        optimizer=nn.optimizer("adam", learning_rate=args.learning_rate),
        batch_size=8,
        threads=args.threads,
    )
    history = model.fit(train, epochs=20, test_set=test)
    assert history.test is not None
    print(f"On {title}: test accuracy {history.test.accuracy:.1%}")

print(history.cached_features)
print(f"The first epoch took {history[0].seconds:.2f} s, and the last {history[-1].seconds:.3f} s")
model.save(args.data / "transfer.safetensors")
