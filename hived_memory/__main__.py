from hived_memory.cli import main

main(prog_name="hived-memory")
