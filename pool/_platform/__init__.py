"""System calls, and what differs between hosts."""
