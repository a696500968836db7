"""From estimates and their errors to intervals and tests."""
