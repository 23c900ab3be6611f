"""Inference services: their tokens, and what those cost."""
