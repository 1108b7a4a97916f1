//! File tools and commands among a person who edits: stale writes, encodings, autosaves and packages.
