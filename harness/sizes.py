"""The sizes of timed models."""

import numpy as np


class Sizes:
    """Seed 0 has the nominal sizes; any other seed draws sizes near them."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.rng = np.random.default_rng(seed)

    def size(self, nominal: int, unit: int = 1) -> int:
        """A multiple of `unit`."""
        return unit * max(1, round(nominal / unit * self.rng.uniform(0.7, 1.4))) if self.seed else nominal
