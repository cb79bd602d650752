"""From a Graph to a schedule of kernel launches and a memory plan."""
