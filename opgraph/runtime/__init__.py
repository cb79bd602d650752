"""Programs, plans, devices and memory: everything that touches cffi."""
