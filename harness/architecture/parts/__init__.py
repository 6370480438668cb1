"""The kinds of part that layers are made of."""
