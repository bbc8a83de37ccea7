from hnstream.cli import main

main(prog_name="hnstream")
