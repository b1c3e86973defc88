"""Keys for counter-based randomness: the same parts always give the same key."""

_MASK = (1 << 64) - 1


def random_key(*parts: int | str) -> int:
    """A 64-bit key that depends on every part, and on their order."""
    key = 0
    for part in parts:
        if isinstance(part, int):
            key = _mix(key ^ part & _MASK)
            continue
        data = part.encode()
        key = _mix(key ^ len(data))
        for start in range(0, len(data), 8):
            key = _mix(key ^ int.from_bytes(data[start : start + 8], "little"))
    return key


def _mix(x: int) -> int:
    """One round of SplitMix64 (Steele, Lea and Flood, 2014)."""
    x = (x + 0x9E3779B97F4A7C15) & _MASK
    x = ((x ^ x >> 30) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ x >> 27) * 0x94D049BB133111EB) & _MASK
    return x ^ x >> 31
