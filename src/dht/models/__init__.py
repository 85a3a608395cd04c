"""Backbones and heads, in torch."""
