"""From a pool of opinions to a decision. It works on arrays alone, so a saved pool can be judged again."""
