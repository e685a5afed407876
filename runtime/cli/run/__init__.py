"""`turnfold run` holds a live session in the terminal."""
