"""The Python API and all run policy, which the commands call too. Only the names that `harness` exports are public."""
