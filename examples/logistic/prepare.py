"""Write scikit-learn's breast cancer table as two CSV files, and score two baselines on them.

Breast Cancer Wisconsin (Diagnostic) is the work of William Wolberg, Nick Street and Olvi
Mangasarian.
"""

import argparse
import csv
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def write(path, names, x, y):
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*names, "diagnosis"])
        writer.writerows([*row, label] for row, label in zip(x, y, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()

    table = load_breast_cancer()
    words = table.target_names[table.target]
    x, x_test, y, y_test = train_test_split(table.data, words, stratify=words, random_state=0)
    args.folder.mkdir(parents=True, exist_ok=True)
    write(args.folder / "train.csv", table.feature_names, x, y)
    write(args.folder / "test.csv", table.feature_names, x_test, y_test)
    print(f"{len(y)} and {len(y_test)} tumours (Wolberg, Street and Mangasarian)")

    theirs = make_pipeline(StandardScaler(), LogisticRegression())
    for name, baseline in (("the commonest class", DummyClassifier()), ("scikit-learn", theirs)):
        print(f"{name}: accuracy {baseline.fit(x, y).score(x_test, y_test):.1%}")


if __name__ == "__main__":
    main()
