"""From folders, tables, public layouts, packs and generators to lists of `Video` records."""
