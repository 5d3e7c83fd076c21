"""What only a language model needs: test sets, their scoring, and checkpoints as they are."""
