"""Making someone else's build again, and replaying its launch."""
