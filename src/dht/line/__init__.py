"""Running unattended beside a camera: the inspector, its sources and its sinks. No torch."""
