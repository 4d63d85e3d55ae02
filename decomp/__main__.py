from decomp.cli import main

main(prog_name="decomp")
