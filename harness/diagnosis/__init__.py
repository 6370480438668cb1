"""Says why a run is slow, from its stored result alone."""
