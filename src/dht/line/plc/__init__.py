"""The handshake with a PLC, and the protocols that carry it."""
