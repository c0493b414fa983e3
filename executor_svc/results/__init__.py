"""Results on their way to a caller: `select`, the model's limit, previews and handles."""
