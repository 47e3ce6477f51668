"""Everything that fixes a feature map."""

from dataclasses import dataclass
from typing import NamedTuple

from rpdask.maps.step import Step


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


@dataclass
class FeatureMap(Step):
    design: Design

    def __post_init__(self) -> None:
        self.width = self.design.width
