"""Run by the interpreter that has timm and transformers: writes what they compute into a folder."""

import sys
from pathlib import Path

import numpy as np
import torch

torch.set_num_threads(1)
torch.set_grad_enabled(False)

VARIANTS = {
    "resnet10t": "1:1:1:1",
    "resnet26d": "1:2:1:1",
    "resnext50_32x4d": "1:1:1:1",
    "seresnet18": "1:1:2:1",
    "seresnext26t_32x4d": "1:1:1:1",
    "wide_resnet50_2": "1:1:1:1",
}


def images(out: Path) -> None:
    import timm
    from PIL import Image

    model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    photos = sorted((out / "photos").iterdir())
    x = torch.stack([transform(Image.open(photo).convert("RGB")) for photo in photos])
    features = model.forward_head(model.forward_features(x), pre_logits=True)
    np.savez(out / "resnet18.npz", x=x, logits=model(x), features=features)

    torch.manual_seed(0)
    for name, depths in VARIANTS.items():
        keys = {"layers": [*map(int, depths.split(":"))], "channels": (16, 16, 32, 32)}
        model = timm.create_model(name, num_classes=5, zero_init_last=False, **keys)
        model(torch.randn(4, 3, 40, 40))  # moves the statistics
        timm.models._hub.save_for_hf(model.eval(), out / name, safe_serialization=True)
        x = torch.randn(2, 3, 45, 70)
        np.savez(out / name / "expected.npz", x=x, logits=model(x))


def texts(out: Path) -> None:
    import transformers as t

    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "max_position_embeddings": 20, "initializer_range": 0.3}
    bert = {"hidden_size": 24, "num_hidden_layers": 2, "intermediate_size": 40}
    bert |= {"num_attention_heads": 3, **sizes}
    configs = {
        "bert": t.BertConfig(**bert),
        "roberta": t.RobertaConfig(**bert, hidden_act="gelu_new"),
        "xlm-roberta": t.XLMRobertaConfig(**bert),
        "distilbert": t.DistilBertConfig(dim=24, n_layers=2, hidden_dim=40, n_heads=3, **sizes),
    }
    for name, config in configs.items():
        config.id2label = {0: "red", 1: "green", 2: "blue"}
        model = t.AutoModelForSequenceClassification.from_config(config).eval()
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
        model.save_pretrained(out / name)
        mask = torch.arange(9) < torch.tensor([[9], [4], [1]])
        ids = torch.where(mask, torch.randint(3, 50, (3, 9)), config.pad_token_id)
        result = model(ids, attention_mask=mask, output_hidden_states=True)
        mean = (result.hidden_states[-1] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        np.savez(out / name / "expected.npz", x=ids, logits=result.logits, features=mean)


{"images": images, "texts": texts}[sys.argv[1]](Path(sys.argv[2]))
