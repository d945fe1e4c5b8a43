"""Stress cases for a runtime of TensorFlow graphs, with TensorFlow as the oracle."""
