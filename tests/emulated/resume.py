"""resume.py CHECKPOINT RESULT: trains on, saves, and prints what no processor may change."""

import json
import sys

import numpy as np

import nntrainer_core as nn
from nntrainer_core import kernels


def samples():
    kernels.random_uniform(x := np.empty((16, 3, 8, 8), np.float32), -1, 1, 7)
    return x, np.arange(16) % 4


def scratch_sizes():
    """The last four are past 32 bits, although their arrays are not."""
    window, long = kernels.Window((3, 3), padding=(1, 1, 1, 1)), 2**24
    return [
        kernels.gemm_scratch_bytes(64, 1000, 4096, 3),
        *(
            size(phase, (32, 16, 16, channels), 64, window, 3)
            for size in (kernels.conv2d_scratch_bytes, kernels.winograd_scratch_bytes)
            for phase in ("forward", "derivative", "gradient")
            for channels in (8, 128)
        ),
        kernels.attention_scratch_bytes((1, 144, 1, 1), (1, long, 1, 1), 1, backward=True),
        kernels.batch_norm_scratch_bytes((1, long, 1), 64),
        kernels.normalization_scratch_bytes((1, 1, 1, long), (1, 1, long), 64),
        kernels.mixture_attention_scratch_bytes(32, long, 1),
    ]


if __name__ == "__main__":
    x, y = samples()
    model = nn.Model.load(sys.argv[1])
    model.fit(x, y, epochs=2)
    model.save(sys.argv[2])
    facts = {"x": x.tolist(), "arena": model.plan().arena_bytes, "scratch": scratch_sizes()}
    print(json.dumps(facts))
