"""Evidence: what was observed of someone who had the reward. One kind per file."""

from bayesirl.evidence.action_gaps import Advice, Optimality
from bayesirl.evidence.base import Evidence, Planner, Scene
from bayesirl.evidence.choices import Choices
from bayesirl.evidence.failures import Failures
from bayesirl.evidence.feedback import Feedback
from bayesirl.evidence.leveraged import Leveraged
from bayesirl.evidence.paths import Paths
from bayesirl.evidence.policy_match import PolicyMatch
from bayesirl.evidence.preferences import Preferences
from bayesirl.evidence.ranked_experts import RankedExperts
from bayesirl.evidence.ranking import Ranking
from bayesirl.evidence.ratings import Ratings
from bayesirl.evidence.returns import Judgement
from bayesirl.evidence.robust_choices import RobustChoices
from bayesirl.evidence.routes import Routes
from bayesirl.evidence.rwsd_match import RWSDMatch
from bayesirl.evidence.scores import Scores
from bayesirl.evidence.value_gaps import PolicyPool, ValueGap

__all__ = [
    "Advice",
    "Choices",
    "Evidence",
    "Failures",
    "Feedback",
    "Judgement",
    "Leveraged",
    "Optimality",
    "Paths",
    "Planner",
    "PolicyMatch",
    "PolicyPool",
    "Preferences",
    "RWSDMatch",
    "RankedExperts",
    "Ranking",
    "Ratings",
    "RobustChoices",
    "Routes",
    "Scene",
    "Scores",
    "ValueGap",
]
