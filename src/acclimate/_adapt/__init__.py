"""The steps of `adapt`: preparing its context, the three strategies, and remembering the site."""
