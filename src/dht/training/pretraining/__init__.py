"""Backbone weights from generated images, by distillation."""
