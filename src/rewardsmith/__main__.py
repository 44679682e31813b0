"""Run the command line as `python -m rewardsmith`."""

from rewardsmith.cli import main

main()
