"""What runs on the host beside a sandbox, and acts before and after each of its commands."""
