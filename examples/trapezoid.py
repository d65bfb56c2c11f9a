"""A constant rate and a short decay (Zhai et al., 2022): plugins=trapezoid.py recipe.schedule=trapezoid"""

import convsmith


@convsmith.register("schedule")
def trapezoid(progress, cooldown: float = 0.2):
    return min(1.0, (1 - progress) / cooldown)
