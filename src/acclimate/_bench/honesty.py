"""Whether what `auto` said of its results was true."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from acclimate._bench.tables import SOURCE_ONLY, markdown_table
from acclimate._result import ADOPT, KEEP, UNSURE

_POOR, _GOOD = 50, 85


def summarise_honesty(records: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    rows = []
    for title in records[0]["pools"]:
        cases = [(case["accuracy"][SOURCE_ONLY], case["accuracy"][title], case["pools"][title]) for case in records]
        errors = [
            [abs(100 * estimate["before"] - before), abs(100 * estimate["after"] - after)]
            for before, after, said in cases
            if (estimate := said["estimated_accuracy"])
        ]
        rows.append(
            {
                "method": title,
                "decisions": {
                    kind: sum(said["decision"] == kind for *_, said in cases) for kind in (ADOPT, KEEP, UNSURE)
                },
                "poor": [said["unreliable"] for _, after, said in cases if after < _POOR],
                "good": [said["unreliable"] for _, after, said in cases if after > _GOOD],
                "estimate_error": np.mean(errors, axis=0).tolist() if errors else None,
            }
        )
    return rows


def honesty_table(rows: Sequence[dict[str, Any]]) -> str:
    header = ["method", "adopt, keep, unsure", f"under {_POOR}% and unreliable", f"over {_GOOD}% and unreliable"]
    lines = [
        [
            row["method"],
            ", ".join(map(str, row["decisions"].values())),
            *(f"{sum(row[kind])} of {len(row[kind])}" for kind in ("poor", "good")),
            ", ".join(f"{error:.1f}" for error in row["estimate_error"] or ()),
        ]
        for row in rows
    ]
    return "\n" + markdown_table([*header, "estimate's error before, after"], lines) if rows else ""
