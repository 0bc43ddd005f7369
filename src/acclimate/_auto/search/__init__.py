"""`--find`: a ranking for a rare class, its threshold, and the questions that search for it."""
