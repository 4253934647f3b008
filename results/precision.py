"""bf16 against fp32, trial by trial: python -m results.precision."""

import argparse

from scipy import stats

import raysearch
from raysearch.tuning.space_loader import load_space
from results.markdown import format_table

SEED_COUNT = 16
SIZES = [4, 16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="unsw-nb15")
    parser.add_argument("--space", default="song-2021")
    arguments, rows = parser.parse_args(), []
    structure = {"depth": 5, "width": 64, "latent": SIZES}
    space = load_space(arguments.space, structure, seeds=SEED_COUNT).model_dump()
    bf16, fp32 = (
        raysearch.scan(arguments.data, space=space, precision=precision).trials.query("best")
        for precision in ("bf16", "fp32")
    )
    for size in SIZES:
        cells = []
        for metric in ("val_mcc", "val_auc"):
            bf16_values, fp32_values = (
                trials[trials["latent"] == size][metric].to_numpy() for trials in (bf16, fp32)
            )
            low, high = stats.ttest_rel(bf16_values, fp32_values).confidence_interval()
            cells.append(f"{fp32_values.mean():.3f} ± {fp32_values.std(ddof=1):.3f}")
            cells.append(f"{(bf16_values - fp32_values).mean():+.4f} ({low:+.4f} to {high:+.4f})")
        rows.append([size, *cells])
    headings = ["Latent", "MCC, fp32", "bf16 minus fp32", "AUC, fp32", "bf16 minus fp32"]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
