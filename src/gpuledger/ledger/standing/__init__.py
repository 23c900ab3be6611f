"""The figures that an operator watches from week to week."""
