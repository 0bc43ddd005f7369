"""One file a plug-in."""
