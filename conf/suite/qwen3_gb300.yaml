description: The 16 core Qwen3 recipes for GB300, each at its own size
jobs:
