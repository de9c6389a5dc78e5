"""Every check of the other programs in one launch, since importing torch takes longer than most."""

import collectives
import concurrency
import random_programs
import training
from harness import run

if __name__ == "__main__":
    programs = (collectives, concurrency, random_programs, training)
    run(__doc__, [check for program in programs for check in program.CHECKS])
