"""On a GPU machine that reaches no index, GPUUP_TEST_WHEELS names a folder of wheels."""

import os

WHEELS = ("--find-links", os.environ["GPUUP_TEST_WHEELS"], "--offline") if "GPUUP_TEST_WHEELS" in os.environ else ()
