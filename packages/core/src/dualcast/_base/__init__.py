"""What all of dualcast uses: errors and tracebacks, array types, trees, and reading bytecode."""
