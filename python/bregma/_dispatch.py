"""The two public functions that serve both the measures and the theory layer.

They import the theory layer on use, so that arrays of logits never pay for importing SciPy.
"""

from typing import Any, Literal

from ._autodiff.call import Call
from ._autodiff.losses import Loss
from ._backends.dispatch import reduce
from ._boundary.description import Input
from ._boundary.distributions import is_distribution, is_top_k
from ._boundary.ensemble import ensemble
from ._boundary.native import Array
from ._boundary.tracing import framework_of
from ._measures.ensembles import is_jackknife
from ._measures.predictions import of_pair
from ._support.compiling import untraced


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
    mask: Array = None,
    temperature: float = 1.0,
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
        mask: Whether each instance counts, as booleans or 0 and 1. The others are not read.
        temperature: What the logits are divided by.

    Returns:
        One value per instance: NaN where a member holds NaN or `+inf` or masks every class, and
        `inf` where the members have no class in common. A masked instance gives 0.

    Examples:
        >>> import bregma as bg
        >>> bg.bregman_information([[[2, 0], [5, 0]], [[0, 2], [5, 0]]]).round(4)
        array([0.4338, 0.    ])
    """
    jackknife = is_jackknife(estimator, weights)
    usual = isinstance(generator, str) and generator == "logsumexp"
    if usual and not jackknife and (framework := framework_of(logits, mask, weights)):
        call = Call("bregman_information", input, binary, temperature)
        return Loss(framework, call, mask).of_ensemble(logits, member_axis, class_axis, weights)
    axes = {"member_axis": member_axis, "class_axis": class_axis, "binary": binary}
    settings = {"weights": weights, "input": input, "mask": mask, "temperature": temperature}
    return _information(logits, generator, jackknife, axes | settings)


def kl_divergence(
    p: Array,
    q: Array,
    axis: int = -1,
    *,
    binary: bool = False,
    input: Input = None,
    mask: Array = None,
    temperature: float = 1.0,
) -> Array:
    """KL(p‖q) in nats: the truth first, its approximation second.

    Instance axes broadcast. The result is `inf` where `q` masks a class that `p` does not. `p` and
    `q` may also be `scipy.stats` distributions, belief objects or results of `approximate`.
    With a `TopK` on either side, the result is a lower bound. The other arguments are those of
    `entropy`.

    Examples:
        >>> import bregma as bg
        >>> print(round(bg.kl_divergence([0, 0], [0, 2]), 6))
        0.433781
    """
    if is_top_k(p) or is_top_k(q):
        from ._measures.comparison import top_k

        return top_k.kl_divergence(p, q, axis, binary, input, mask, temperature)
    if is_distribution(p) or is_distribution(q):
        from ._theory.approximation.losses import divergence

        if mask is not None or temperature != 1:
            raise ValueError("mask= and temperature= apply to logits, not to distributions")
        return divergence(p, q)
    return of_pair(Call("kl_divergence", input, binary, temperature), p, q, axis, mask)


@untraced
def _information(logits: Array, generator: Any, jackknife: bool, options: dict[str, Any]) -> Array:
    if isinstance(generator, str) and generator == "logsumexp":
        members = ensemble(logits, **options)
        [value] = reduce(members, ["jackknife" if jackknife else "bregman_information"])
        return members.wrap(value)
    from ._theory.generators.spaces import space_of

    space = space_of(generator, logits, options["class_axis"])
    members = space.read(logits, **options)
    return members.wrap(space.information(members, jackknife))
