"""Measures `turnfold.service`, and soaks it in kills and database restarts."""
