"""Fitting the heads on frozen features."""
