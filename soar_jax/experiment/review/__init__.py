"""Looking through what a `focus` model does not know, and teaching it."""
