"""Thin wrappers that keep the signatures of earlier releases. `harness.moved` gives them their old module names."""
