"""How each event changes the state. Only `frames` knows a dialect, and it feeds only the draft."""
