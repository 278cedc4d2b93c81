"""What a Drone uses: `RunMemory`, `AsyncRunMemory`, and the blocks that hang off them."""
