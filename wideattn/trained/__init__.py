"""Using a finished run: evaluating, predicting, explaining and exporting."""
