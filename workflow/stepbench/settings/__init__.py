"""How settings are declared, and those that workloads share."""
