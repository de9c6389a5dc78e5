"""Further packages: pinned at `fetch`, compiled at `install`, and used in the proof."""
