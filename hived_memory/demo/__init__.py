"""The main job, end to end: a Keeper, and the Drone that it kills and replaces."""
