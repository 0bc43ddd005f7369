"""The algorithms of `auto` and `--find`, on plain arrays. No image or network is imported here."""
