"""The member of a family that best stands in for a belief."""

import functools
from typing import Any, Literal

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._boundary.arrangement import is_member_list
from bregma._boundary.description import Input
from bregma._boundary.distributions import is_distribution
from bregma._boundary.ensemble import ensemble
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, plain
from bregma._boundary.probabilities import LooksLikeProbabilities
from bregma._support.arithmetic import standard_arithmetic
from bregma._support.compiling import untraced
from bregma._support.tables import table
from bregma._theory.beliefs.base import Belief, kind_in_words, on_host
from bregma._theory.beliefs.member import member_of
from bregma._theory.beliefs.mixture import as_belief, as_distribution
from bregma._theory.beliefs.points import Discrete
from bregma._theory.beliefs.samples import SampleAxes, Samples, samples_first
from bregma._theory.families.base import Family, Params
from bregma._theory.families.discrete import Categorical

from . import losses
from .reverse import descend


class Approximation:
    """A member of a family, or a batch of members, that stands in for a belief.

    Everything but `params` is computed on first use, from the belief as it is then.

    Attributes:
        family: The family that was searched.
        params: The usual parameters by name, each with the belief's batch shape first.
        direction: `"forward"` or `"reverse"`.
    """

    def __init__(self, belief: Any, family: Family, params: Params, direction: str) -> None:
        self.family, self.direction = family, direction
        self.params = {name: plain(value) for name, value in params.items()}
        self._source = belief

    @functools.cached_property
    def _original(self) -> Belief:
        return self._source or self.belief

    @functools.cached_property
    def belief(self) -> Belief:
        """The approximation as a belief, such as a component of a `Mixture`."""
        params = {name: on_host(value, name) for name, value in self.params.items()}
        if isinstance(self.family, Categorical):
            return Discrete(params["probs"])
        if self.family.built_in and not self.family.event_ndim:
            return as_distribution(self.distribution)
        return member_of(self.family, params, self._original.event)

    @functools.cached_property
    def natural(self) -> Array:
        """The natural parameters."""
        return self.family.natural(**self.params)

    @functools.cached_property
    def distribution(self) -> Any:
        """The frozen `scipy.stats` distribution."""
        return self.family.distribution(**{k: plain(on_host(v, k)) for k, v in self.params.items()})

    @functools.cached_property
    def kl(self) -> Any:
        """The information lost, KL(belief‖q), whatever the direction of the fit.

        None for samples of a continuous variable, whose own entropy is unknown.
        """
        unknown = isinstance(self._source, Samples) and not self.family.support.discrete
        return None if unknown else self._divergence(1)

    @functools.cached_property
    def reverse_kl(self) -> Any:
        """KL(q‖belief), which a reverse fit minimises. None for samples, which have no density."""
        return None if isinstance(self._source, Samples) else self._divergence(-1)

    def _divergence(self, order: int) -> Any:
        if self._source is None:  # a categorical belief is its own approximation
            return self.params["probs"].sum(-1) * 0
        return losses.divergence(*(self._source, self.belief)[::order])

    @functools.cached_property
    def cross_entropy(self) -> Any:
        """The mean of -log q under the belief. It ranks approximations as KL(belief‖q) does."""
        with standard_arithmetic():
            return plain(np.asarray(losses.cross_entropy(self._original, self.belief)))

    def __repr__(self) -> str:
        rows = [(name, _brief(value)) for name, value in self.params.items()]
        if self._source is not None and not self._original.batch:
            unknown = isinstance(self._source, Samples) and self.kl is None
            names = ["cross_entropy" if unknown else "kl"]
            for name in names + ["reverse_kl"] * (self.direction == "reverse"):
                try:
                    rows.append((name.replace("_", " "), getattr(self, name)))
                except ValueError:  # reading the attribute says why
                    rows.append((name.replace("_", " "), None))
        return table([repr(self.family), self.direction], rows)


def _brief(value: Array) -> object:
    if not np.ndim(value):
        return float(value)
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.size <= 8:
        return np.array2string(value, precision=6, max_line_width=200)
    return f"shape {tuple(value.shape)}"


@untraced
def approximate(
    belief: Any,
    family: Family,
    *,
    weights: Array = None,
    direction: Literal["forward", "reverse"] = "forward",
    start: Any = None,
    input: Input = None,
    sample_axes: SampleAxes = None,
) -> Approximation:
    """The member q of `family` that loses the least information, KL(belief‖q).

    That member has the belief's expected sufficient statistics. For samples it is the maximum
    likelihood fit. Quadrature aims at a relative error of 1e-10, and raises unless it reaches 1e-7
    or the spacing of float64 over the belief's width.

    Args:
        belief: Samples `(samples, *batch, *event)`, a `scipy.stats` distribution, or one of
            `bg.beliefs`. For `Categorical()`, also a classifier ensemble `(members, ..., classes)`.
        family: One of `bg.families`, or your own.
        weights: One non-negative number per sample or member.
        direction: `"reverse"` minimises KL(q‖belief) instead, for one belief with a density. That
            optimum is local, and tends to report too little uncertainty.
        start: Where the reverse search begins: a frozen distribution.
        input: Whether a classifier ensemble holds `"logits"` or `"probs"`.
        sample_axes: Which axes hold samples, such as `(0, 1)` for chains and draws. By default it
            is the first, and a shape that makes that unlikely is refused.

    Returns:
        `.params`, `.natural`, `.distribution`, `.kl`, `.reverse_kl` and `.cross_entropy`.

    Raises:
        ValueError: If the family has no optimum for the belief, or a computation did not converge.

    Examples:
        >>> import bregma as bg
        >>> from scipy import stats
        >>> belief = bg.beliefs.Mixture([stats.norm(-3, 1), stats.norm(3, 1)])
        >>> bg.approximate(belief, bg.families.Normal())
        Normal()   forward
        mean             0
        variance        10
        kl        0.461995
    """
    if not isinstance(family, Family):
        raise TypeError(f"expected a family, such as bg.families.Normal(), got {family!r}")
    if direction not in ("forward", "reverse"):
        raise ValueError(f'expected direction="forward" or "reverse", got {direction!r}')
    if (start is None) != (direction == "forward"):
        raise ValueError(
            'start= goes with direction="reverse", and only with it: the reverse optimum is local, '
            "so it needs a frozen distribution to start from, and the forward one is unique"
        )
    if isinstance(family, Categorical) and direction == "forward":
        pooled = _pooled(belief, weights, input, sample_axes)
        if pooled is not None:
            return Approximation(None, family, {"probs": pooled}, direction)
    if input is not None:
        raise ValueError("input= is for a classifier ensemble and Categorical(): leave it out")
    source = as_belief(belief, weights, sample_axes, family.event_ndim)
    with standard_arithmetic():
        if direction == "forward":
            params = project(source, family)
        else:
            params = descend(source, family, project(as_distribution(start), family, "start"))
    return Approximation(source, family, params, direction)


def project(belief: Belief, family: Family, name: str = "belief") -> Params:
    """The usual parameters of the forward optimum."""
    kind = (belief.atomic, len(belief.event), belief.on_simplex)
    wanted = (family.support.discrete, family.event_ndim, family.on_simplex)
    if kind != wanted and not isinstance(belief, Samples):
        event = (belief.event or ("several",)) * family.event_ndim
        raise ValueError(
            f"the {name} is {belief.kind}, and each member of {family!r} is "
            f"{kind_in_words(wanted[0], event, wanted[2])}, so all are infinitely far from it: "
            "choose another family, or pass samples"
        )
    misfit = belief.misfit(family)
    if misfit:
        raise ValueError(
            f"the {name} has no optimum in {family!r}, whose support is {family.outcomes}: "
            f"{misfit}. Choose a family whose support covers it"
        )
    if isinstance(family, Categorical) and isinstance(belief, Discrete) and not family.classes:
        family = Categorical(max(int(belief.points[-1]) + 1, 2))
    return belief.nearest_in(family)


def _pooled(belief: Any, weights: Array, input: Input, sample_axes: SampleAxes) -> Array:
    """The arithmetic pool, or None if the belief is no classifier ensemble."""
    if is_distribution(belief[0] if is_member_list(belief) else belief):
        return None
    belief, weights = samples_first(belief, weights, sample_axes)
    first = unwrap(belief[0]) if is_member_list(belief) else unwrap(belief)
    ndim = first.data.ndim + is_member_list(belief)
    if input is None and (ndim < 2 or not (first.bfloat16 or first.data.dtype.kind == "f")):
        return None
    try:
        members = ensemble(belief, 0, weights=weights, input=input, least=1)
    except LooksLikeProbabilities:
        # A row of probabilities is a soft sample of the class, so here it needs no naming.
        members = ensemble(belief, 0, weights=weights, input="probs", least=1)
    guessed = input is None and members.encoding.kind == "logits"
    if guessed and ndim == 2 and (on_host(belief, "belief") % 1 == 0).all():
        raise ValueError(
            "these whole numbers could be class labels or an ensemble's logits: convert labels to "
            'integers, or pass input="logits"'
        )
    return members.wrap(np.exp(reduce(members, ["arithmetic"])[0]))
