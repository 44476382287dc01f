"""Compares a provider's own usage and cost reports with our sums, by UTC day and model."""
