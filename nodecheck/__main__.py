from nodecheck.cli import main

main(prog_name="nodecheck")
