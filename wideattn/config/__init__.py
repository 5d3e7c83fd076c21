"""What a study is: its settings, and how they are read and printed."""
