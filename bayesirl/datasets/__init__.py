"""Real data sets, downloaded on first use from a pinned source, verified and cached.

``BAYESIRL_DATA_DIR`` sets the cache folder, and ``BAYESIRL_DATA_URL`` a mirror to download from.
"""

from bayesirl.datasets.buses import BusEngines, bus_engines
from bayesirl.datasets.mice import Labyrinth, labyrinth

__all__ = ["BusEngines", "Labyrinth", "bus_engines", "labyrinth"]
