"""Measure a simulated rig that stands centimetres off its drawing, from rendered pixels alone.

A simulated technician follows the guide, the captures go through files, and the result is compared with
the truth. With --write DIR, `gaze.py --true-rig DIR/true.yaml --rig DIR/measured.yaml` tracks on it.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import cv2

sys.path.insert(0, str(Path(__file__).parents[1]))
from gazerig import measuring
from gazerig.cli.options import load_config
from gazerig_inference.geometry.sheets import BOARD
from gazerig_protocol.rigfile import dump_rig, load_rig
from inference.technician import Technician, errors, true_rig

PRINT_SCALE, RULER_ERROR_MM = 0.994, 0.15


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--config", type=Path, default=Path("reference"))
    parser.add_argument("--write", type=Path, metavar="DIR", help="keep true.yaml and measured.yaml here")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    drawn = load_config(arguments.config)
    true = true_rig(drawn, arguments.seed)
    technician = Technician(drawn, true, arguments.seed, PRINT_SCALE)
    board_mm = BOARD.size_mm[0] * PRINT_SCALE + RULER_ERROR_MM * (-1) ** arguments.seed
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measuring.capture(technician, folder, technician.tell)
        start_s = time.process_time()
        print(measuring.solve(folder, None, folder / "measured.yaml", board_mm))
        figures = {
            "captures": len(list(folder.glob("0*"))),
            "solve_s": round(time.process_time() - start_s, 1),
        }
        measured = load_rig(folder / "measured.yaml")
    if arguments.write:
        arguments.write.mkdir(parents=True, exist_ok=True)
        (arguments.write / "true.yaml").write_text(dump_rig(true))
        (arguments.write / "measured.yaml").write_text(dump_rig(measured))
    print(
        json.dumps({**errors(true, measured), "drawing": errors(true, drawn), **figures, "simulated": True})
    )


if __name__ == "__main__":
    main()
