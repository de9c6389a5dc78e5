"""What the tasks print: tables, progress and failures."""
