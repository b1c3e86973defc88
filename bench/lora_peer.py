"""The recipe of examples/lora.py in PyTorch, with transformers and peft. lora.py runs it."""

import csv
import json
import resource
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import peft
import torch
import transformers
from torch.nn import functional


def peak_mib():
    """On Linux, ru_maxrss can be the peak of whoever started this process."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def main():
    recipe = SimpleNamespace(**json.loads(sys.argv[1]))
    torch.set_num_threads(recipe.threads)
    torch.manual_seed(recipe.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(recipe.encoder)
    # Ours has neither dropout nor the pooler, and both would cost PyTorch memory.
    base = transformers.AutoModel.from_pretrained(
        recipe.encoder,
        add_pooling_layer=False,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    lora = peft.LoraConfig(
        r=recipe.rank, lora_alpha=recipe.alpha, target_modules=["query", "value"]
    )
    encoder = peft.get_peft_model(base, lora)
    head = torch.nn.Linear(base.config.hidden_size, len(recipe.files))
    factors = [weight for weight in encoder.parameters() if weight.requires_grad]
    faster = {"params": head.parameters(), "lr": recipe.rate * recipe.head_factor}
    adam = torch.optim.Adam([{"params": factors}, faster], recipe.rate, fused=True)
    falling = torch.optim.lr_scheduler.LambdaLR(adam, lambda step: 1 - step / recipe.steps)

    def batches(name):
        with open(Path(recipe.folder) / f"{name}.csv", encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file))[1:]
        fixed = {"padding": "max_length", "truncation": True, "max_length": recipe.tokens}
        for indices in torch.randperm(len(rows)).split(recipe.batch_size):
            x = tokenizer([rows[i][0] for i in indices], return_tensors="pt", **fixed)
            tokens = encoder(**x).last_hidden_state * x["attention_mask"][..., None]
            labels = torch.tensor([recipe.files.index(rows[i][1]) for i in indices])
            yield head(functional.normalize(tokens.sum(1))), labels

    start = time.perf_counter()
    for _ in range(recipe.epochs):
        for logits, labels in batches("train"):
            functional.cross_entropy(logits, labels).backward()
            adam.step()
            adam.zero_grad()
            falling.step()
    with torch.inference_mode():
        right = torch.cat([logits.argmax(1) == labels for logits, labels in batches("test")])
    result = {
        "accuracy": right.float().mean().item(),
        "trained": sum(weight.numel() for weight in (*factors, *head.parameters())),
        "step_ms": 1000 * (time.perf_counter() - start) / recipe.steps,
        "peak_mib": peak_mib(),
        "version": torch.__version__,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
