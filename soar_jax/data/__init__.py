"""From lists of videos to verified sets, views and batches."""
