"""An infant's grating acuity, with no calibration.

`session` is the test. It draws with `gamma`, `grating` and `toys`, at the places in `layout`; `looking` says
where the child looked, and `belief` what that means.
"""
