"""Whole language models: random ones of real shapes, and transformers as their peer."""
