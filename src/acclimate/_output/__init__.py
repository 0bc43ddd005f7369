"""Writing results: an output folder, its lock, and the guard on inputs."""
