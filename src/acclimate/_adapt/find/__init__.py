"""The strategy for a rare class: a ranking, with a threshold for the allowed false alarms."""
