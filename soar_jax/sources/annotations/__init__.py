"""From the files of annotation tools to `Video` records. Each format yields `Mark`s, and `reading` does the rest."""
