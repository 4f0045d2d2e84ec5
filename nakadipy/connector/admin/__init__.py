"""Event types, subscriptions and cursors."""
