"""Results as users see them: in the terminal, and as CSV, JSON, a picture and a page."""
