"""What the Keeper and its operators use: granting, checking an endpoint, and managing Runs."""
