"""What a function can read and change outside itself, and how a change is noticed or undone."""
