"""What only a classifier needs. The core reaches it through its tables, by name."""
