"""Writing results: an output folder with its lock and its unfinished job, the guard on inputs, and predictions."""
