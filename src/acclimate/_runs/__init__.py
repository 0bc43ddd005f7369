"""A run once it is made: its folder, its questions, its answers, and what those show."""
