"""The baselines of classifiers, which are listed in `wideattn.baselines`."""
