"""Running unattended beside a camera: the service, the hot folder and their log. No torch."""
