"""What a model's evidence cannot determine, judged from its structure alone."""

from typing import NamedTuple

import numpy as np

from bayesirl.evidence.base import UNSEEN
from bayesirl.model import Model
from bayesirl.several import Subgoals


class Blindness(NamedTuple):
    """Plain-words statements, each None where it does not apply."""

    shift: str | None
    scale: str | None
    unseen: str | None


def blindness(model: Model) -> Blindness:
    """Find a free level, a free scale, and parameters that no evidence depends on."""
    reward = model.form
    if isinstance(model.reward, Subgoals):  # whose rewards are known
        return Blindness(None, None, None)
    shape = reward.shape(model.mdp)
    sights = {name: piece.sight(shape) for name, piece in model.evidence.items()}
    if not sights:
        return Blindness(None, None, "There is no evidence, so this is the prior.")
    seen = np.any([sight.entries for sight in sights.values()], axis=0)

    shift = None
    first, *others = (sight.free_shift for sight in sights.values())
    if (
        first is not None
        and first[seen].any()
        and all(other is not None and np.allclose(first, other) for other in others)
        and reward.can_express(first, seen, reward.free(model.mdp))
    ):
        change = (
            "adding the same amount to every reward"
            if np.ptp(first) == 0
            else "adding the same amount to every terminal state's reward"
            if first.min() == 0
            else f"adding c to terminal states' rewards and {first.min():.3g}·c to the others'"
        )
        shift = (
            f"The data cannot fix a constant shift: {change} changes nothing observed. "
            "The overall level comes from the prior alone, so read differences, not levels."
        )

    scale = None
    if model.scale_free:
        scale = (
            f"Only the reward's direction is identified, so read {model.direction}, which has "
            "unit length. The scale comes from the prior alone."
        )
    elif model.direction:
        owns = {name: piece.free_scale() or UNSEEN for name, piece in model.evidence.items()}
        sites = " and ".join(model.sites[name][own] for name, own in owns.items() if own != UNSEEN)
        scale = (
            f"The reward's scale is confounded with the inferred {sites}: the data fix only how "
            f"the two combine, so read {model.direction}, which has unit length."
        )

    unseen = None
    felt = np.zeros(reward.parameter_shape(model.mdp), dtype=bool)
    for sight in sights.values():
        known = sight.parameters
        felt |= reward.touches(sight.entries) if known is None else known.reshape(felt.shape)
    if len(blind := np.argwhere(~felt & reward.free(model.mdp))):
        labels = list(reward.labels(model.mdp).values())
        names = [
            f"{reward.site}[{', '.join(str(axis[i]) for axis, i in zip(labels, at, strict=True))}]"
            for at in blind[:5].tolist()
        ]
        more = f" and {len(blind) - 5} more" if len(blind) > 5 else ""
        unseen = (
            f"The data hold no information on {', '.join(names)}{more}: "
            "the estimate there comes from the prior alone."
        )
    return Blindness(shift, scale, unseen)
