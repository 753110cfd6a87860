"""Networks that turn a view into named feature arrays."""
