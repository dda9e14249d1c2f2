"""Evidence: what was observed of someone who had the reward. One kind per file."""

from bayesirl.evidence.base import Evidence, Planner, Scene
from bayesirl.evidence.choices import Choices
from bayesirl.evidence.preferences import Preferences
from bayesirl.evidence.ranked_experts import RankedExperts
from bayesirl.evidence.ranking import Ranking
from bayesirl.evidence.ratings import Ratings
from bayesirl.evidence.returns import Judgement
from bayesirl.evidence.robust_choices import RobustChoices
from bayesirl.evidence.rwsd_match import RWSDMatch
from bayesirl.evidence.scores import Scores

__all__ = [
    "Choices",
    "Evidence",
    "Judgement",
    "Planner",
    "Preferences",
    "RWSDMatch",
    "RankedExperts",
    "Ranking",
    "Ratings",
    "RobustChoices",
    "Scene",
    "Scores",
]
