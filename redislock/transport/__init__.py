"""A Redis client without I/O: requests, connections, routing, replicas, subscriptions. It knows no lock."""
