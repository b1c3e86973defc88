"""What a step is expected to cost, in seconds.

The rates are fixed, so that one model and budget always get one schedule. Only their ratios matter.
They were measured on a Zen 3 core with AVX2, with the swap file in the page cache.
"""

from dataclasses import dataclass

from nntrainer_core.manager.finalize import Network
from nntrainer_core.manager.schedule import PHASES, TRANSFERS, Step, numbered

_FLOPS_PER_THREAD = 65e9
_BYTES_PER_THREAD = 15e9
_LEAN = 1.35  # times as long, for a kernel with less scratch
_REPACKING = 3  # further passes over a weight, which each micro-batch packs for itself
_STEP_SECONDS = 3e-6

_READ_BYTES_PER_SECOND = 5.5e9
_WRITE_BYTES_PER_SECOND = 4e9
_TRANSFER_SECONDS = 40e-6

# Flash wears, so in a choice between schedules a write counts for this many times its time.
WEAR = 4


def read_seconds(size_bytes: int) -> float:
    return _TRANSFER_SECONDS + size_bytes / _READ_BYTES_PER_SECOND


def write_seconds(size_bytes: int) -> float:
    return _TRANSFER_SECONDS + size_bytes / _WRITE_BYTES_PER_SECOND


@dataclass(frozen=True)
class Costs:
    """`roomy` is the network in which no layer was asked for less scratch."""

    network: Network
    threads: int
    roomy: Network

    def seconds(self, step: Step) -> float:
        size_bytes = sum([tensor.size_bytes for tensor in step.tensors])
        if step.operation in TRANSFERS:
            timed = {"read": read_seconds, "write": write_seconds}.get(step.operation)
            return timed(size_bytes) if timed else 0.0
        if scratch := step.writes.get(("scratch", 0)):
            size_bytes -= scratch.size_bytes
        if step.batch:
            size_bytes += _REPACKING * sum(w.size_bytes for w in numbered(step.reads, "weight"))
        work = size_bytes / _BYTES_PER_THREAD + self.network.flops(step) / _FLOPS_PER_THREAD
        if scratch and self.network is not self.roomy and step.operation in PHASES:
            own, full = (
                n.nodes[step.node].contract.scratch_bytes for n in (self.network, self.roomy)
            )
            work *= _LEAN if own != full else 1
        return _STEP_SECONDS + work / self.threads
