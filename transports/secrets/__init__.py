"""Keeps credentials out of logs and errors.

`credentials` says what counts as one. `fields` withholds those in request fields from the log, and
puts them back in the request that is sent. `scrubber` removes any that a server echoes.
"""
