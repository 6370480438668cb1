"""One file a family, named as `model.family` and Hugging Face's `model_type` name it. Each defines `FAMILY`."""
