"""The Xsens MTi-G-700: two drivers with one interface, and the daemon's use of them."""
