"""What warm-up's annealing paths have shown, so that hopeless regroupings cost nothing later.

A path's weight estimates how much likelier the data are with its owners than without. A proposal
must first pass on those estimates, and is then judged on what they missed (Christen & Fox, 2005).
The chain is exact however wrong they are.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

Entry = tuple[bytes, bool, float]  # a path's two ends, whether it went backward, its log weight

COMMON = 0.1  # of the draws


def ends(before: Any, after: Any) -> tuple[bytes, bool]:
    """Name a path between two nested sets of owners, and say whether it sheds some."""
    return np.packbits([before & after, before | after]).tobytes(), bool((before > after).any())


class Ledger:
    """Estimates from a fixed list of paths, and the partitions that were common beside them."""

    def __init__(self, entries: Iterable[Entry] = (), labellings: Iterable[Any] = ()) -> None:
        visits = Counter(map(_partition, labellings))
        self.common = {key for key, count in visits.items() if count > COMMON * visits.total()}
        self.entries, seen = list(entries), defaultdict[bytes, Any](lambda: ([], []))
        for key, backward, log_weight in self.entries:
            seen[key][backward].append(log_weight)
        self.known = {}
        for key, ways in seen.items():
            # Each direction is biased against itself, so that the two errors partly cancel.
            means = [
                sign * (np.logaddexp.reduce(way) - np.log(len(way)))
                for sign, way in zip((1, -1), ways, strict=True)
                if way
            ]
            doubt = (2 if all(ways) else 4) / sum(map(len, ways)) ** 0.5
            self.known[key] = float(np.mean(means)), doubt

    def familiar(self, labels: Any) -> bool:
        """Whether most ways out of this partition are on record."""
        return _partition(labels) in self.common

    def forecast(self, paths: list[tuple[bytes, bool]], log_ratio: float) -> float | None:
        """Return a cautious guess at a proposal's log acceptance ratio, if its paths are known.

        The way back gets exactly its negative.
        """
        margin = 0.0
        for key, backward in paths:
            if key not in self.known:
                return None
            gain, doubt = self.known[key]
            log_ratio, margin = log_ratio + (-gain if backward else gain), margin + doubt
        return 0.8 * np.sign(log_ratio) * max(abs(log_ratio) - margin, 0)


def _partition(labels: Any) -> tuple[int, ...]:
    numbers: dict[int, int] = {}
    return tuple(numbers.setdefault(label, len(numbers)) for label in labels.tolist())
