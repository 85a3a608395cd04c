from station import inspector, log, product  # noqa: F401
