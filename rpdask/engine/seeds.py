"""From scikit-learn's ``random_state`` to the seed of counter-based streams."""

from typing import Any

import numpy as np

from rpdask.errors import check_count


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**63, dtype=np.int64))
    return check_count("random_state", random_state, least=0)
