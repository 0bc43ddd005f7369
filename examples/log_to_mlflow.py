"""Log a finished RUN to MLflow, which acclimate itself does not need.

pip install mlflow
acclimate adapt model today/ -o run
python examples/log_to_mlflow.py run
"""

import json
import sys
from pathlib import Path

import mlflow


def log_run(folder: Path) -> None:
    """`run.json` holds what `adapt --json` prints."""
    run = json.loads((folder / "run.json").read_bytes())
    estimates = {f"estimated_accuracy_{when}": value for when, value in (run["estimated_accuracy"] or {}).items()}
    tags = ("model_id", "parent_id", "site", "date", "decision", "unreliable")
    with mlflow.start_run(run_name=folder.absolute().name):
        mlflow.set_tags({name: run[name] for name in tags if name in run})
        mlflow.log_params(run["settings"])
        mlflow.log_metrics({name: run[name] for name in ("images", "labels", "changed") if name in run} | estimates)
        mlflow.log_artifact(folder / "report.html")
        mlflow.log_artifacts(folder / "model", "model")


if __name__ == "__main__":
    log_run(Path(sys.argv[1]))
