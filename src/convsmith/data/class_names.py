"""Matching the classes of one source with those of another, or with the outputs of a network."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from convsmith.core.files import numbers_in_order
from convsmith.core.messages import UserError


def plain_number(text: str) -> str:
    """7 for 007 and 7.0, as spreadsheets change them. Other text stays as it is."""
    found = re.fullmatch(r"0*(\d+?)(\.0*)?", text)
    return found[1] if found else text


def match_names(names: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """For each of `names` that has one, its class among the `known`.

    That is the same name, or else the same number in another form, if no other name on either side has that number.
    """
    names, known = set(names), set(known)
    known_by_number = {plain_number(name): name for name in known}
    claims = Counter(map(plain_number, names)) + Counter(map(plain_number, known))
    matches = {name: name for name in names & known}
    for name in names - known:
        if claims[number := plain_number(name)] == 2 and number in known_by_number:
            matches[name] = known_by_number[number]
    return matches


def are_numbers(names: Iterable[str]) -> bool:
    return all(plain_number(name).isdecimal() for name in names)


def in_trainers_order(names: Sequence[str], order: str | None) -> list[str]:
    """The classes as another project's trainer numbered them. torchvision sorts them as text, and timm by number."""
    by_text, by_number = sorted(names), sorted(names, key=lambda name: numbers_in_order(name.lower()))
    if order:
        return by_text if order == "text" else by_number
    if list(names) == by_text != by_number:  # any other order is one that the data gave itself
        first, second = next(pair for pair in zip(by_text, by_number, strict=True) if pair[0] != pair[1])
        raise UserError(
            "The weights have no class names, and trainers differ in the order of these classes. Set "
            f"data.class_order=text if '{first}' came before '{second}', as in torchvision, or data.class_order=number "
            "if after it, as in timm. data.class_names=[a,b,...] gives any other order."
        )
    return list(names)
