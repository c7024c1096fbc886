"""The daemon's pure core through a simulated day, with a device reconnecting about every 15 minutes.

For comparison, Braid states 1,000 us for the same kind of trigger box.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.long_run import LongRun


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hours", type=float, default=24)
    options = parser.parse_args()
    unwired = LongRun(options.seed, markers=False).run(options.hours * 3600 / 48)
    figures = LongRun(options.seed).run(options.hours * 3600)
    figures = {
        "hours": options.hours,
        **figures,
        "pose_time_p99_us_without_markers": unwired["pose_time_p99_us"],
    }
    print(json.dumps({key: round(v, 5) if isinstance(v, float) else v for key, v in figures.items()}))


if __name__ == "__main__":
    main()
