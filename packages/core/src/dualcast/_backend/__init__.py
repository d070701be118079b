"""The backend protocol, plugin discovery, and the engine's view of devices and their arrays."""
