"""The one loop, and what it stands on. Nothing here imports a method."""
