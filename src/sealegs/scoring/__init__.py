"""True labels, and scores against them. Users and the benchmark share this, and no method sees it."""
