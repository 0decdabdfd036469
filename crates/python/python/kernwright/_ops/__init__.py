"""One module for each op of `torch.ops.kernwright`, and named after it. `_operation` says what one holds."""
