"""GPT-3, whose YAML chooses LayerNorm, GELU, biases and learned positions. It has no Hugging Face checkpoint."""

from harness.architecture.family import Family, one_feed_forward_problems, uniform_layers

FAMILY = Family(layers=uniform_layers, problems=one_feed_forward_problems)
