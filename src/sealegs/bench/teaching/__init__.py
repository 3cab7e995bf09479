"""Accuracy against the number of answers, for a method that can be taught and for two baselines."""
