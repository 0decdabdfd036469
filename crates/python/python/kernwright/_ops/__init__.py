"""The ops of `torch.ops.kernwright`: a module for each, with its variants. `_operation` says what one is."""
