"""Finding each variable's full conditional, and sweeping through them."""
