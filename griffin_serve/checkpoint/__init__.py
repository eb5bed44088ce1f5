"""From a model name or folder to a config, a tokenizer and weights on the device."""
