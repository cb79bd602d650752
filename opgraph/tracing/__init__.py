"""Reading telemetry: backtraces and checks, over the events of a log or of this process."""
