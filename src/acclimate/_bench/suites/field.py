"""`bench field`: every pair of domains in several data sets, with how often each method does harm.

ROOT is laid out as SET/DOMAIN/CLASS, with two or more domains in each of any number of sets. Each pair within a set is
trained, adapted and scored as in `dataset.py`. It also counts the pairs that each method made worse, and sets what
`auto` said of its results beside the truth. `--labels` adds `auto`'s accuracy with so many true answers.
"""

from collections.abc import Sequence

from acclimate._bench.cases import Case
from acclimate._bench.comparison import compare, extra_columns, findings_of, with_spread
from acclimate._bench.records import harm_table, summarise_harm
from acclimate._bench.suite import Benchmark, Findings, Suite, open_fields
from acclimate._bench.tables import Row, figure, markdown_table

_NOTE = "The accuracy in %. ± is the standard deviation over seeds."


def _open_cases(benchmark: Benchmark) -> list[Case]:
    return open_fields(benchmark, benchmark.options.unseen)


def _run(benchmark: Benchmark, cases: list[Case]) -> Findings:
    runner = benchmark.runner()
    rows, records = compare(runner, cases, benchmark.variants, per_class_mean=False, published={})
    harm = summarise_harm(records)
    results = {"metric": "accuracy", "rows": rows, "harm": harm, "cases": records}
    return findings_of(benchmark, runner, cases, results, f"{_table(rows)}\n{_NOTE}\n\n{harm_table(harm)}")


def _table(rows: Sequence[Row]) -> str:
    """A line for each task, since there are more tasks than methods."""
    lines = [[task, *(with_spread(row["tasks"][task]) for row in rows)] for task in rows[0]["tasks"]]
    lines.append(["**mean**", *(f"**{with_spread(row)}**" for row in rows)])
    lines += [[title, *(figure(row.get(name)) for row in rows)] for name, title in extra_columns(rows).items()]
    return markdown_table(["pair", *(row["method"] for row in rows)], lines)


SUITE: Suite[list[Case]] = Suite(_open_cases, _run, rows=("auto", "shot+elr"), takes_labels=True)
