"""SimpleShot: classes from a few images each, with no gradients, and one more class later."""

import argparse
import shutil
import tempfile
from pathlib import Path

import nntrainer_core as nn
from nntrainer_plugins.personalizing import add_classes, simple_shot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="with the folders train and test, each of classes")
parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
parser.add_argument("--variant", default="CL2N", choices=["UN", "L2N", "CL2N"])
parser.add_argument("--shots", type=int, default=5, help="images of each class")
parser.add_argument("--threads", type=int)
args = parser.parse_args()

work = tempfile.TemporaryDirectory()
first, later, saved = (Path(work.name, name) for name in ("first", "later", "model.safetensors"))
folders = sorted((args.data / "train").iterdir())
for folder in folders:
    (target := (later if folder == folders[-1] else first) / folder.name).mkdir(parents=True)
    for image in sorted(folder.iterdir())[: args.shots]:
        shutil.copy(image, target)

fronts = {
    "pixels alone": nn.layer("input", name="pixels", input_shape="1:28:28", flatten=True),
    "the backbone": nn.backbone(args.backbone),
}
for title, front in fronts.items():
    simple_shot(front, first, variant=args.variant, threads=args.threads).save(saved)
    model = add_classes(nn.Model.load(saved, threads=args.threads), later)
    score = model.evaluate(nn.producer("images", path=args.data / "test"))
    print(f"On {title}, with '{folders[-1].name}' added later: test accuracy {score.accuracy:.1%}")
work.cleanup()
