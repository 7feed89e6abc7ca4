"""Deriving independent seeds from one."""

import hashlib


def derive_seed(seed: int, *purpose: object) -> int:
    """Derive an independent seed, so that no two stages use the same random stream.

    Args:
        seed: The parent seed.
        *purpose: Values that identify the stage. Their `repr` is hashed, so changing it changes
            seeded results.

    Returns:
        A 32-bit seed.
    """
    digest = hashlib.blake2b(repr((int(seed), *purpose)).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little")
