"""Vega-Lite charts, rendered to SVG that a page holds inline."""
