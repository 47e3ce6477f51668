"""Everything that fixes a feature map."""

from typing import NamedTuple


class Design(NamedTuple):
    seed: int
    width: int
    n_features: int
    kernel: str
    gamma: float
    degree: int
    coef0: float
    nu: float
    nonzeros: int

    @property
    def n_frequencies(self) -> int:
        return -(-self.width // 2)
