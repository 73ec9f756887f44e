from evenscore.cli import main

main(prog_name="evenscore")
