"""Videos that are made from others: on another background, frozen, emptied, or slid in time."""
