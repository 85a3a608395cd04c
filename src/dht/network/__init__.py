"""The DHT network, in torch."""
