"""Sources become token arrays in the cache, and those become batches. A file a task."""
