"""Shapley values of any function, as the product's coalitions give them."""

from evenscore.core.explain.shapley import Coalitions, marginal_payoffs


def shapley_values(function, rows, background, *, coalitions=256, seed=0):
    plan = Coalitions.within(coalitions, rows.shape[1], seed=seed)
    return plan.shares(marginal_payoffs(function, rows, background, plan.members)).T
