"""What each model provider's API looks like: a module per provider."""
