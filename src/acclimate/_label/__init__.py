"""The labelling page: a local server over a finished RUN."""
