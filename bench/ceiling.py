"""What peak.c measures on one core of this machine."""

import json
import subprocess
import tempfile
from pathlib import Path


def ceiling() -> dict[str, float]:
    """`gflops_per_core` and `gb_per_core`, each in the best of ten tries."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast"]
        source, program = Path(__file__).with_name("peak.c"), f"{folder}/peak"
        subprocess.run(["cc", *flags, source, "-o", program], check=True)
        return json.loads(subprocess.check_output([program]))
