"""Loop optimisations: code motion out of loops, and loops over blocks of rows."""
