"""Evidence: what was observed of someone who had the reward. One kind per file."""

from bayesirl.evidence.base import Evidence, Planner, Scene
from bayesirl.evidence.choices import Choices

__all__ = ["Choices", "Evidence", "Planner", "Scene"]
