"""A validation split that takes no memory."""

from dataclasses import dataclass

import numpy as np

from nntrainer_core.context import Array


@dataclass(frozen=True)
class Split:
    """Cuts the samples into `held` equal stretches, and holds out a random one of each.

    Both parts keep the data's order, and data that is sorted by class is split in proportion.
    """

    length: int
    held: int
    key: int

    @classmethod
    def of(cls, length: int, share: float, key: int) -> "Split":
        """Each part gets at least one sample, if there are two."""
        return cls(length, max(min(round(length * share), length - 1), 1), key)

    def validation(self, places: Array) -> Array:
        """The samples at these places of the held-out part."""
        start = _scaled(places, self.length, self.held)
        size = _scaled(places + 1, self.length, self.held) - start
        # SplitMix64's finalizer.
        x = places.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(self.key)
        x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        samples: Array = start + (x >> np.uint64(1)).astype(np.int64) % size
        return samples

    def training(self, places: Array) -> Array:
        """The samples at these places of the rest."""
        stretch = self._stretch(places, self.length - self.held)
        samples: Array = places + stretch + (places + stretch >= self.validation(stretch))
        return samples

    def holds_out(self, samples: Array) -> Array:
        held: Array = self.validation(self._stretch(samples, self.length)) == samples
        return held

    def _stretch(self, places: Array, total: int) -> Array:
        """The last j for which j * total // held <= place."""
        return -_scaled(-places - 1, self.held, total) - 1


def _scaled(values: Array, times: int, over: int) -> Array:
    """values * times // over, also where the product would not fit in 64 bits."""
    wide = max(times, over) >= 1 << 31
    return np.asarray((values.astype(object) if wide else values) * times // over, np.int64)
