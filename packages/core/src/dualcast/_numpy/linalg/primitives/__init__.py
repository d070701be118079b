"""The primitives that call a backend's library: linear systems, decompositions, FFT."""
