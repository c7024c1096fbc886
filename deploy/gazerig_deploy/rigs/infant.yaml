# Two small screens 188 mm apart, one camera just below them, two LEDs and no IMU.
# Millimetres from midway between the screens: x to the subject's right, y up, z towards the subject.
version: 1
name: infant
geometry: drawn
subject_mm: [0, 0, 500]

acquisition:
  rate_hz: 60
  exposure_us: 2000
  gain_db: 0
  ring_s: 2

trigger_box:
  port: /dev/gazerig-box

cameras:
  - name: middle
    serial: "17000004"
    position_mm: [0, -90, 0]
    aim_mm: [0, 0, 500]
    lens: {focal_mm: 16, f_number: 4}
    roi: {offset_px: [384, 512], size_px: [1280, 1024]}

leds:
  - {channel: 0, position_mm: [-150, -90, 0]}
  - {channel: 1, position_mm: [150, -90, 0]}

# The LEDs stay dark until you enter your own parts' maxima here. See docs/wiring.md.
# led_safety:
#   radiant_intensity_w_sr:
#   emitter_area_mm2:
#   wavelength_nm:
#   closest_distance_mm:

screens:
  - name: left
    output: DP-1
    size_px: [1024, 1024]
    size_mm: [124, 124]
    centre_mm: [-156, 0, 0]
  - name: right
    output: DP-2
    size_px: [1024, 1024]
    size_mm: [124, 124]
    centre_mm: [156, 0, 0]
