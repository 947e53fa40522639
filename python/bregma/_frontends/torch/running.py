"""Every measure of an ensemble whose members are too large to hold together."""

from collections.abc import Iterable
from typing import Any

from bregma._boundary.ensemble import Input
from bregma._dispatch import kl_divergence
from bregma._measures.accumulator.accumulator import Accumulator
from bregma._measures.ensembles import pool, uncertainty
from bregma._measures.predictions import entropy

_OF_THE_POOL = ["entropy", "confidence", "prediction"]


def running_measures(members: Iterable[Any], binary: bool, input: Input) -> dict[str, Any]:
    """What `uncertainty` gives, in float64, from tensors that arrive one at a time.

    Mutual information obeys the law of total variance as Bregman Information does, with the
    arithmetic pool a as its centre. And mean KL(a‖p_i) = KL(a‖g) + BI, for the geometric pool g.
    """
    accumulator = Accumulator()
    for count, logits in enumerate(members):
        accumulator.add_member(logits, binary=binary, input=input)
        member = pool([logits.double()], binary=binary, input=input or "logits")
        if not count:
            arithmetic = geometric = member
            mutual, expected = 0.0, entropy(member, input="logits")
            continue
        pair: dict[str, Any] = {"weights": [count, 1], "input": "logits"}
        between = uncertainty([arithmetic, member], "mutual_information", **pair)
        mutual = mutual * (count / (count + 1)) + between.mutual_information
        expected += (entropy(member, input="logits") - expected) / (count + 1)
        arithmetic = pool([arithmetic, member], **pair)
        geometric = pool([geometric, member], "geometric", **pair)
    information = accumulator.bregman_information().double()
    gap = kl_divergence(arithmetic, geometric, input="logits")
    reverse = information.where(information.isinf(), information + gap)  # then there is no g
    return uncertainty([arithmetic], _OF_THE_POOL, input="logits").to_dict() | {
        "bregman_information": information,
        "mutual_information": mutual,
        "reverse_mutual_information": reverse,
        "pairwise_kl": mutual + reverse,
        "expected_entropy": expected,
    }
