"""Write the made-up files that the guides use. Give "loans", "hiring" or "insurance"."""

import sys
from importlib.resources import files

import lightgbm
import numpy as np
import pandas as pd

import evenscore

random = np.random.default_rng(0)


def census(table):
    path = files("surgeo") / "data" / f"prob_{table}_2010.csv"
    return pd.read_csv(path, index_col=0, dtype={"zcta5": str}).dropna().loc[lambda rows: rows.index.notna()]


def people(count):
    """Draw a surname, then a race as the Census has it for that name, and then a ZIP code for that race."""
    names, areas = census("race_given_surname").sample(count, random_state=random), census("zcta_given_race")
    race = names.columns[random.multinomial(1, names.div(names.sum(axis=1), axis=0)).argmax(axis=1)]
    drawn = pd.DataFrame({"surname": names.index.str.title(), "zip": "", "true_race": race})
    for name, rows in drawn.groupby("true_race").groups.items():
        drawn.loc[rows, "zip"] = random.choice(areas.index, len(rows), p=areas[name] / areas[name].sum())
    drawn.loc[random.random(count) < 0.03, "zip"] = None
    return drawn


def loans(count=40_000):
    past, rows = (evenscore.lending(count, seed).drop("sex").to_pandas() for seed in (1, 2))
    features = past.drop(columns="default").astype({"occupation": "category"})
    settings = {"objective": "binary", "num_leaves": 16, "deterministic": True, "verbose": -1}
    model = lightgbm.train(settings, lightgbm.Dataset(features, past["default"]))
    model.save_model("model.txt")

    # Hand out the applications so that two groups tend to get those with lower incomes and higher debts.
    applicants = people(count)
    luck = random.normal(applicants["true_race"].map({"black": -0.9, "hispanic": -0.4}).fillna(0))
    wealth = (np.log(rows["income"]) - 3 * rows["debt_to_income"]).argsort(kind="stable")
    rows = rows.iloc[wealth.iloc[luck.argsort().argsort()]].reset_index(drop=True)
    rows["age"] = random.integers(21, 80, count)
    rows["applied"] = np.datetime64("2025-01-01") + random.integers(365, size=count)
    risk = model.predict(rows[features.columns].astype(features.dtypes))
    rows["default"] = rows["default"].astype("Int64").where(risk <= np.quantile(risk, 0.7))
    pd.concat([applicants, rows], axis=1).to_csv("applications.csv", index=False)


def hiring(count=6_000):
    sex = random.choice(["Female", "Male", ""], count, p=[0.45, 0.5, 0.05])
    races = ["Asian", "Black", "Hispanic", "Pacific Islander", "White", ""]
    race = random.choice(races, count, p=[0.14, 0.15, 0.18, 0.01, 0.45, 0.07])
    score = random.normal(62 - 4 * (race == "Black") - 1.5 * (sex == "Female"), 12).round(1)
    outcome = np.where(random.normal(score, 4) > 66, "interview", "rejected")
    rows = pd.DataFrame({"sex": sex, "race": race, "score": score, "outcome": outcome})
    rows["vacancy"] = random.integers(1, 201, count)
    rows["job"] = np.array(["driver", "nurse", "clerk"])[rows["vacancy"] % 3]
    rows.to_csv("candidates.csv", index=False)


def policies(count):
    male = random.random(count) < 0.5
    power, mileage = random.normal(100 + 25 * male, 25).round(), random.gamma(4, 2 + 0.5 * male).round(1)
    age, years = random.integers(18, 80, count), random.uniform(0.1, 1, count).round(2)
    frequency = 0.15 * np.exp(0.008 * (power - 110) + 0.04 * (mileage - 9) + 1.2 * np.exp((18 - age) / 8))
    claims = random.gamma(2 * random.poisson(frequency * years), 1000).round()
    columns = {"power": power, "mileage": mileage, "age": age, "years": years, "claims": claims}
    return pd.DataFrame(columns).assign(sex=np.where(male, "male", "female"))


def insurance():
    past = policies(100_000)
    rates = lightgbm.Dataset(past[["power", "mileage", "age"]], past.claims / past.years, weight=past.years)
    settings = {"objective": "tweedie", "num_leaves": 4, "deterministic": True, "verbose": -1}
    lightgbm.train(settings, rates).save_model("premium.txt")
    policies(30_000).to_csv("policies.csv", index=False)


if __name__ == "__main__":
    {"loans": loans, "hiring": hiring, "insurance": insurance}[sys.argv[1]]()
