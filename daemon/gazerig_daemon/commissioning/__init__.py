"""What a technician runs on a new rig: `gazerigd init` and `gazerigd doctor`."""
