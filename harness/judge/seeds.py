"""Random streams. They depend only on the run's seed and the case's keys, so a case can be run again by itself."""

import hashlib
import json
import secrets

import numpy as np

from harness.report import Mode, Spec


def fresh_seed(mode: Mode) -> int:
    """Short enough to type, except where something is at stake."""
    return secrets.randbits(128 if mode == Mode.LEADERBOARD else 48)


def stream(seed: int, spec: Spec, purpose: str, index: int = 0) -> np.random.Generator:
    """Hashed, so that a rank that learns one stream from its inputs learns nothing of the next."""
    digest = hashlib.sha256(json.dumps([seed, spec, purpose, index], sort_keys=True).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest, "little"))


def with_secret(spec: Spec, secret: int | None) -> Spec:
    """GPU MODE's rule: Cantor's pairing of the case's seed and the secret one."""
    if secret is None or "seed" not in spec:
        return spec
    public = int(spec["seed"])
    return spec | {"seed": public + (public + secret) * (public + secret + 1) // 2}
