"""`PYTHONPATH=tests python -m standin VENDOR` builds a stand-in SDK and prints its folder."""

import argparse

from standin.building import VENDORS, build

parser = argparse.ArgumentParser(prog="python -m standin", description=__doc__)
parser.add_argument("vendor", choices=VENDORS)
parser.add_argument("variant", nargs="?")
print(build(**vars(parser.parse_args())))
