"""Leike and Enßlin, Figure 1: a normal fitted to two peaks, in both directions of KL."""

import matplotlib.pyplot as plt
from scipy import stats

import bregma as bg

from .output import print_table, save


def run() -> None:
    belief, normal = bg.beliefs.Mixture([stats.norm(-3, 1), stats.norm(3, 1)]), bg.families.Normal()
    fits = {"forward": bg.approximate(belief, normal)}
    for mean, sd in [(2, 1), (-2, 1), (0, 3)]:
        fits[f"reverse, from mean {mean}"] = bg.approximate(
            belief, normal, direction="reverse", start=stats.norm(mean, sd)
        )
    figure, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
    bg.plot.approximation(belief, fits, limits=(-9, 9), ax=ax)
    save(figure, "beliefs")

    rows = []
    for name, fit in fits.items():
        q = fit.distribution
        values = (q.mean(), q.std(), bg.kl_divergence(belief, q), bg.kl_divergence(q, belief))
        rows.append([name, *(f"{value:z.6f}" for value in values)])
    print_table(["Fit", "Mean", "σ", "KL(belief‖q)", "KL(q‖belief)"], rows)
