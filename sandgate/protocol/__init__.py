"""What clients, the daemon and the guest send each other, and how a client finds the daemon."""
