"""Write the MovieLens ratings in R's dslabs package as two CSV files, and score two baselines.

MovieLens is the work of GroupLens Research at the University of Minnesota (F. Maxwell Harper and
Joseph A. Konstan, 2015), and the ratings are its users'.
"""

import argparse
import zlib
from pathlib import Path

import rdata


def read_movielens(source):
    """An R package's data is a row of deflated objects, each behind four bytes of length."""
    start, size = rdata.read_rds(source / "Rdata.rdx")["variables"]["movielens"]
    packed = (source / "Rdata.rdb").read_bytes()[start + 4 : start + size]
    parsed = rdata.parser.parse_data(zlib.decompress(packed), extension=".rds")
    table = rdata.conversion.convert(parsed, default_encoding="utf-8")
    table = table.rename(columns={"userId": "user", "movieId": "product"})
    return table[["user", "product", "rating"]].astype({"user": int, "product": int})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--source", type=Path, default="/usr/lib/R/site-library/dslabs/data")
    args = parser.parse_args()
    if not args.source.is_dir():
        parser.error(f"there is no {args.source}. Install Debian's r-cran-dslabs.")

    table = read_movielens(args.source)
    test = table.sample(frac=0.1, random_state=0)
    train = table.drop(test.index)
    args.folder.mkdir(parents=True, exist_ok=True)
    train.to_csv(args.folder / "train.csv", index=False)
    test.to_csv(args.folder / "test.csv", index=False)
    print(f"{len(train):,} and {len(test):,} ratings of MovieLens (GroupLens Research)")
    print(f"training has {train.user.nunique():,} users and {train['product'].nunique():,} films")

    left, error = train.rating - train.rating.mean(), test.rating - train.rating.mean()
    print(f"the mean rating: squared error {(error**2).mean():.3f}")
    for column in ("product", "user"):
        groups = left.groupby(train[column])
        offsets = groups.sum() / (groups.count() + 5)  # a few ratings say little
        left -= train[column].map(offsets)
        error -= test[column].map(offsets).fillna(0)
    print(f"with an offset for each film and user: squared error {(error**2).mean():.3f}")


if __name__ == "__main__":
    main()
