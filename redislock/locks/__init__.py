"""What a lock does: every decision about claims and leases. This layer touches no connection."""
