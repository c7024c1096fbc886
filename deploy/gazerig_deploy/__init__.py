"""What a technician installs: rig files, systemd units, udev rules and the trigger box's firmware."""
