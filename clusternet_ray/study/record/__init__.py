"""A study's folder, which is its only state: samples, splits, cached graphs and trials."""
