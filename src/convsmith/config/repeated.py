"""rerun=: a stored run's config for a new run, in which anything may be typed otherwise."""

from typing import Any

from convsmith.config.hydra_bridge import compose_values
from convsmith.config.request import METHOD_GROUPS, Request
from convsmith.config.root import Config
from convsmith.config.stored import (
    above_stored,
    carried_values,
    changes_the_schedule,
    still_chosen,
    without_replaced_recipe,
)


def with_run_to_repeat(request: Request, before: Config) -> Request:
    """The logger is not taken over: the run may be a stranger's, and so may the address that it logged to."""
    carried = carried_values(before)
    request = without_replaced_recipe(request, before)
    stored = still_chosen(request, carried, (*METHOD_GROUPS, "metric", "trainer"))
    for group in _chosen_with_others(request, before, stored):
        stored.pop(group, None)
    if "recipe" in stored:
        stored["recipe"] |= _recipe_keys(request, before, has_new_optimizer="optimizer" not in stored)
    if request.has("loss.teacher") and "teacher_digest" in stored.get("loss", ()):
        stored["loss"] |= {"teacher_digest": None}
    return above_stored(request, carried, stored)


def _chosen_with_others(request: Request, before: Config, stored: dict[str, Any]) -> list[str]:
    """The groups that follow from a typed choice or key, and whose stored values would hide it."""
    groups = []
    if "recipe" not in stored:
        groups += ["optimizer", "schedule"]
    elif changes_the_schedule(request, before):
        groups.append("schedule")
    if "model" not in stored:  # such as resnet50_d, which is steerable
        its, usual = (compose_values(one) for one in (request.only("model"), request.only()))
        groups += [group for group in ("conv", "head") if its[group] != usual[group]]
    return groups


def _recipe_keys(request: Request, before: Config, has_new_optimizer: bool) -> dict[str, Any]:
    recipe = before.recipe
    keys: dict[str, Any] = {"begun_without": None}  # the new run has today's method from its first step
    if request.has("recipe.epochs"):  # they are a new schedule, and not added to the old one
        keys |= {
            "schedule_epochs": None,
            "restarts": [],
            "full_epochs": recipe.full_epochs or recipe.schedule_epochs or recipe.epochs,
        }
    if has_new_optimizer and request.value("optimizer") == "sgd":  # which brings no rate, and takes the recipe's own
        name = recipe.name if recipe.name in request.choices("recipe") else "cifar"
        own = compose_values(request.only().then(f"recipe={name}"))["recipe"]
        keys |= {key: own[key] for key in ("lr", "weight_decay")}
    return keys
