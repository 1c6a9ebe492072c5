from ttsolve.cli import main

main(prog_name="ttsolve")
