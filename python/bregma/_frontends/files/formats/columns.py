"""The rule for tables: which columns are classes, which is the label, and which may be ids.

A column is left out only on evidence: it is text, a pandas index, or whole numbers named as an id
or a label beside decimal columns. Any other column that might be no class is refused.
"""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bregma._boundary.names import distinct_parts, in_words, meaning
from bregma._frontends.files.errors import Refusal, listing
from bregma._support.options import option

from .cells import Kind
from .request import Request, matches

# Words for what pipelines write beside the classes.
_TRUTH = frozenset({"class", "label", "target", "truth"})
_BOOKKEEPING = _TRUTH.union(
    ("confidence", "entropy", "error", "loss", "margin", "max", "nll", "perplexity", "pred"),
    ("prediction", "score", "uncertainty", "mask", "weight", "epoch", "fold", "seed", "split"),
    ("step", "date", "duration", "elapsed", "latency", "time", "timestamp", "acc", "accuracy"),
    ("conf", "logloss", "lr", "prob", "probability"),
)
_NUMBERS = re.compile(r"^-?[\d.]++$|\d+")
_NUMBER = re.compile(r"(-?\d{1,18})(\.0)?(?![\d.])")
_WHOLE = ("whole", "counter", "whole lists", "mixed")
_FEW = 8  # names are spelled out in a key
_LEAST_ROWS = 8  # fewer show a pattern by chance
_MOST_VALUES = 1 << 14  # that are looked at
_FAR = 1e3  # in nats. A class that leads by so much in every row is more likely a date or a size.


def stem(name: str) -> str:
    """What numbered columns share: `logit_#` for `logit_0`, `logit_1`..."""
    return _NUMBERS.sub("#", name)


def left_out(kinds: Mapping[str, Kind], named: bool) -> set[str]:
    """The columns of which there is evidence that they are no class."""
    decimals = [name for name, kind in kinds.items() if kind in ("decimals", "lists", "empty")]
    siblings = set(map(stem, decimals)) if named and len(decimals) < len(kinds) else set()
    return {
        name
        for name, kind in kinds.items()
        if kind == "index"
        or (kind == "text" and stem(name) not in siblings)
        or (
            decimals
            and kind in _WHOLE
            and (kind == "mixed" or meaning(name))
            and stem(name) not in siblings
        )
    }


def choose(kinds: Mapping[str, Kind], request: Request, named: bool) -> list[list[str]]:
    """The columns of each array asked for: one column of lists, or one column per class.

    If the table is not `named`, its column names are made up and say nothing.
    """
    kinds = {name: kind for name, kind in kinds.items() if name not in request.skip}
    others = left_out(kinds, named)
    remaining = [name for name in kinds if name not in others]
    if request.key is None and request.role == "labels":
        return [_label(kinds, request, named)]
    if request.key is None and request.role == "mask":
        return [_mask(kinds, request)]
    if request.key is None:
        _check_classes({name: kinds[name] for name in remaining}, named, list(kinds))
        found = remaining
    else:
        found = _keyed(request, list(kinds), remaining)
    if request.role != "logits" or any(kinds[name].endswith("lists") for name in found):
        return [[name] for name in found]
    if request.key is None or request.key[:1] == "*" or "," not in request.key:
        chosen = set(found)  # labels number the classes in the table's order, not the alphabet's
        numbered = request.key is not None and len(set(map(stem, found))) == 1
        found = in_class_order(found if numbered else [name for name in kinds if name in chosen])
    return [found]


def _keyed(request: Request, names: list[str], remaining: list[str]) -> list[str]:
    """`*` alone is every column that is not left out, and `*,!loss` all of those but `loss`."""
    assert request.key is not None
    first, *unwanted = request.key.split(",!")
    if first == "*":
        dropped = {name for key in unwanted for name in matches(key, names)}
        found = [name for name in remaining if name not in dropped]
    else:
        found = matches(request.key, names)
    if not found:
        raise Refusal(
            f"has no column {request.key!r}: set {request.option()} to one of {listing(names)}"
        )
    return found


def class_numbers(columns: Sequence[str]) -> list[int] | None:
    """The numbers in names such as `logit_0` or `0_cat`, if they leave no gap."""
    bare = all(stem(name) == "#" for name in columns)
    found = [_NUMBER.match(part) for part in (columns if bare else distinct_parts(list(columns)))]
    numbers = [int(match[1]) for match in found if match]
    distinct = len(set(numbers)) == len(columns)
    return numbers if distinct and len(numbers) > max(numbers) - min(numbers) else None


def is_numbered(columns: Sequence[str]) -> bool:
    """Whether the names say nothing of the classes but their numbers."""
    return len(set(map(stem, columns))) == 1 and class_numbers(columns) is not None


def in_class_order(columns: list[str]) -> list[str]:
    numbers = class_numbers(columns) or range(len(columns))
    return [name for _, name in sorted(zip(numbers, columns, strict=True))]


def _label(kinds: Mapping[str, Kind], request: Request, named: bool) -> list[str]:
    """The one column that is named as a label or, failing that, the only one that could be it."""
    found = [name for name in kinds if meaning(name) == "label"]
    others = [n for n in kinds if meaning(n) not in ("id", "index") or _bookkeeping(n)]
    numbers = [name for name in others if kinds[name] not in ("text", "index", "empty")]
    # Beside words, which may be the labels, a column must be named as the truth.
    words = named and any(kinds[name] == "text" for name in others)
    found = found or [name for name in numbers if _bookkeeping(name) or not words or numbers[1:]]
    if len(found) == 1 and _bookkeeping(found[0]) <= _TRUTH:
        return found
    raise Refusal(
        f"expected one column of class numbers: set {request.option()} to one of "
        f"{listing(list(kinds))}"
    )


def _mask(kinds: Mapping[str, Kind], request: Request) -> list[str]:
    """The one column that is named as a mask or, failing that, the only one beside the ids."""
    found = [name for name in kinds if "mask" in name.lower()]
    found = found or [name for name in kinds if meaning(name) not in ("id", "index")]
    if len(found) == 1 and meaning(found[0]) is None:
        return found
    raise Refusal(
        f"expected the mask in one column, with a row for each instance: flatten it, or set "
        f"{request.option()} to one of {listing(list(kinds))}"
    )


def _bookkeeping(name: str) -> frozenset[str]:
    return _BOOKKEEPING.intersection(re.findall(r"[a-z]+", in_words(name)))


def _check_classes(kinds: Mapping[str, Kind], named: bool, held: list[str]) -> None:
    if not kinds:
        raise Refusal(f"expected a column of numbers or of lists, got {listing(held)}")
    lists = [name for name, kind in kinds.items() if kind.endswith("lists")]
    if lists and len(kinds) > 1:
        plain = [name for name in kinds if name not in lists]
        choices = [option("key", name) for name in lists[:3]]
        choices += [_key(plain, lists)] if len(plain) > 1 else []
        raise Refusal(
            f"holds several arrays, in the columns {listing(list(kinds))}: choose the logits with "
            f"{' or '.join(choices)} (a pattern such as 'model_*' takes several)"
        )
    if doubts := dict(_doubts(kinds, named)):
        raise _doubtful(list(kinds), doubts)


def _doubts(kinds: Mapping[str, Kind], named: bool) -> Iterator[tuple[str, str]]:
    """The columns that might be no class, with the reasons."""
    stems = {name: stem(name) for name in kinds}
    common, count = collections.Counter(stems.values()).most_common(1)[0]
    if named and count > 1:
        yield from ((n, "is not numbered like the others") for n in kinds if stems[n] != common)
        return
    decimals = not {"decimals", "lists"}.isdisjoint(kinds.values())
    words = {name: _bookkeeping(name) if named else frozenset() for name in kinds}
    shared = frozenset.intersection(*words.values()) if decimals else frozenset()
    for name, kind in kinds.items():
        if kind == "empty":
            yield name, "is empty in the first rows"
        elif kind == "counter":
            yield name, "counts the rows"
        elif kind in _WHOLE and decimals:
            yield name, "holds whole numbers beside decimals"
        elif words[name] - shared or (kind in _WHOLE and meaning(name)):
            yield name, "is named like an id, a label or a statistic"


def _doubtful(columns: list[str], reasons: Mapping[str, str]) -> Refusal:
    name, reason = next(iter(reasons.items()))
    unwanted = reasons if len(reasons) < len(columns) else {name: reason}
    classes = [column for column in columns if column not in unwanted]
    without = f"pass {_key(classes, list(unwanted))} to leave it out, or" if classes else "pass"
    return Refusal(
        f"column {name!r} may be no class, since it {reason}: {without} {_key(columns, [])} if it "
        "is one"
    )


def _key(columns: list[str], unwanted: list[str]) -> str:
    """The option that takes just these columns."""
    if len(columns) <= _FEW and not any("," in name for name in columns):
        return option("key", ",".join(in_class_order(columns)))
    pattern = stem(columns[0]).replace("#", "*")
    if pattern != "*" and is_numbered(columns) and not matches(pattern, unwanted):
        return option("key", pattern)
    return option("key", ",!".join(["*", *unwanted]))


def check_values(columns: list[str], rows: np.ndarray, beside: np.ndarray | None) -> None:
    """Refuse a column whose first `rows` stand out, also against another member's `beside` them."""
    reasons = {}
    rows = rows[: max(_LEAST_ROWS, _MOST_VALUES // len(columns))]
    known = np.isfinite(rows)
    with np.errstate(invalid="ignore", over="ignore"):
        fractional = (known & (rows != np.floor(rows))).any(axis=0)
        varying = (known & (rows != rows[:1])).any(axis=0) & (len(rows) >= _LEAST_ROWS)
        lead = rows.max(axis=1, initial=-np.inf) - np.sort(rows, axis=1)[:, -2]
        top = rows.argmax(axis=1)
        if len(rows) > 1 and (lead > _FAR).all() and (top == top[0]).all() and known.all():
            reasons[columns[top[0]]] = "is far above all the others"
    for at in np.flatnonzero(varying & ~fractional & fractional.any()):
        reasons[columns[at]] = "holds whole numbers beside decimals"
    if beside is not None and not (same := (rows == beside[: len(rows)]).all(axis=0)).all():
        for at in np.flatnonzero(same & varying & fractional):
            reasons[columns[at]] = "is the same in two members"
    if reasons:
        raise _doubtful(columns, reasons)
