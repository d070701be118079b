"""The backend protocol, and how backends are found."""
