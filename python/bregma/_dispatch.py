"""The two public functions that serve both the measures and the theory layer.

They import the theory layer on use, so that arrays of logits never pay for importing SciPy.
"""

from typing import Any, Literal

from ._backends.dispatch import reduce
from ._boundary.description import Input
from ._boundary.distributions import is_distribution
from ._boundary.ensemble import ensemble, pair
from ._boundary.native import Array
from ._measures.ensembles import is_jackknife


def bregman_information(
    logits: Array,
    *,
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    weights: Array = None,
    input: Input = None,
    estimator: Literal["plugin", "jackknife"] = "plugin",
    generator: Any = "logsumexp",
) -> Array:
    """How much the members disagree on each instance, in nats.

    This is `mean LSE(z_i) - LSE(mean z_i)`, the variance term of the log loss (Gruber and
    Buettner, Corollary 3.6), computed without that formula's cancellation.

    Args:
        logits: `(members, ..., classes)`, or a list of one array per member. `-inf` masks a class.
        member_axis: Where the members are, if not first. A 2-D array must say so.
        class_axis: Where the classes are. For a list, count axes as if it were stacked.
        binary: One logit per instance, and no class axis.
        weights: One non-negative number per member. A member of weight 0 is not read.
        input: `"logits"` or `"probs"`. If left out, rows that look like probabilities are an error.
        estimator: The plug-in reads low by about 1/members; `"jackknife"` corrects that.
        generator: Another convex function; see `bregman_divergence`.

    Returns:
        One value per instance: NaN where a member holds NaN or `+inf` or masks every class, and
        `inf` where the members have no class in common.

    Examples:
        >>> import bregma as bg
        >>> bg.bregman_information([[[2, 0], [5, 0]], [[0, 2], [5, 0]]]).round(4)
        array([0.4338, 0.    ])
    """
    jackknife = is_jackknife(estimator, weights)
    if not (isinstance(generator, str) and generator == "logsumexp"):
        from ._theory.generators.spaces import space_of

        space = space_of(generator, logits, class_axis)
        members = space.read(logits, member_axis, class_axis, binary, weights, input)
        return members.wrap(space.information(members, jackknife))
    members = ensemble(logits, member_axis, class_axis, binary, weights, input)
    return members.wrap(reduce(members, ["jackknife" if jackknife else "bregman_information"])[0])


def kl_divergence(
    p: Array, q: Array, axis: int = -1, *, binary: bool = False, input: Input = None
) -> Array:
    """KL(p‖q) in nats: the truth first, its approximation second.

    Instance axes broadcast. The result is `inf` where `q` masks a class that `p` does not. `p` and
    `q` may also be `scipy.stats` distributions, belief objects or results of `approximate`. The
    other arguments are those of `entropy`.

    Examples:
        >>> import bregma as bg
        >>> print(round(bg.kl_divergence([0, 0], [0, 2]), 6))
        0.433781
    """
    if is_distribution(p) or is_distribution(q):
        from ._theory.approximation.losses import divergence

        return divergence(p, q)
    both = pair(p, q, axis, binary, input)
    return both.wrap(reduce(both, ["kl_divergence"])[0])
