"""Time and peak memory of `tabtta predict` on a table, and on one ten times as long.

Usage: python benchmarks/streaming.py [--rows 1000000] [--folder DIR]

The default sizes need about 2 GB of disk. Runs on Linux and macOS.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

BLOCK_ROWS = 1_000_000  # also the size of a row group, as is Arrow's default
START_UP_ROWS = 1_000


def make_rows(start, count):
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(start)
    frame = pd.DataFrame(rng.lognormal(size=(count, 8)).round(4)).add_prefix("amount")
    for i in range(2):
        frame[f"count{i}"] = rng.poisson(3, count)
        levels = [f"level {k}" for k in range(12)]
        frame[f"kind{i}"] = pd.Categorical.from_codes(rng.integers(0, 12, count), levels)
    frame.loc[rng.random(count) < 0.1, "amount1"] = np.nan
    risk = np.log(frame["amount0"]) + frame["count0"] / 3 - frame["kind0"].cat.codes / 4
    frame["bad"] = (risk + rng.logistic(size=count) > 1).astype(int)
    frame["id"] = pd.Series(np.arange(start, start + count)).astype(str).str.zfill(9)
    return frame


def write_model(folder):
    import lightgbm

    train = make_rows(0, 20_000)
    model = lightgbm.LGBMClassifier(n_estimators=50, num_leaves=15, verbose=-1)
    model.fit(train.drop(columns=["bad", "id"]), train["bad"])
    model.booster_.save_model(folder / "model.txt")
    train.to_parquet(folder / "train.parquet")


def write_table(path, n_rows):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    schema = pa.Table.from_pandas(make_rows(0, 1)).schema
    kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with kind(str(path), schema) as writer:
        for start in range(0, n_rows, BLOCK_ROWS):
            rows = make_rows(start, min(BLOCK_ROWS, n_rows - start))
            writer.write_table(pa.Table.from_pandas(rows))


def apart(function, *args):
    """Run in another process: a child's peak memory starts at that of its parent."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        pool.submit(function, *args).result()


def run(line, folder):
    """Run a tabtta command, and return its seconds and peak resident MiB."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "tabtta", *line.split()]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(messages or f"tabtta {line} ended with status {status}")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return time.perf_counter() - start, usage.ru_maxrss / unit


def measure(n_rows, suffix, folder):
    table = folder / f"table.{suffix}"
    apart(write_table, table, n_rows)
    return run(f"predict model.txt {table.name} --plan plan.json --keep id -o out.{suffix}", folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows of the shorter table")
    parser.add_argument("--folder", type=Path, help="where to put the temporary files")
    args = parser.parse_args()

    with TemporaryDirectory(dir=args.folder) as scratch:
        folder = Path(scratch)
        apart(write_model, folder)
        run("tune model.txt train.parquet --target bad --alpha .3 --beta .1 -o plan.json", folder)
        measure(START_UP_ROWS, "parquet", folder)  # compiles the kernels, once per install
        print("| format | rows | seconds | peak MiB | time against the row above |")
        print("|---|---:|---:|---:|---:|")
        for suffix in ("parquet", "csv"):
            before = None
            for n_rows in (START_UP_ROWS, args.rows, 10 * args.rows):
                seconds, peak = measure(n_rows, suffix, folder)
                ratio = f"{seconds / before:.1f}×" if before else ""
                print(
                    f"| {suffix} | {n_rows:,} | {seconds:.1f} | {peak:.0f} | {ratio} |", flush=True
                )
                before = seconds


if __name__ == "__main__":
    main()
