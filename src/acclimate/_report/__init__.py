"""Pages and plots, drawn from plain arrays."""
