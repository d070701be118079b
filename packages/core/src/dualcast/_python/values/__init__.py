"""The lifter's abstract values (its *models*), and the state that it keeps along each path."""
