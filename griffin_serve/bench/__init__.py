"""The load generator and its reports. It reaches a server through HTTP alone."""
