"""The servers: the mindD stub and the guard, and the chain that they share."""
