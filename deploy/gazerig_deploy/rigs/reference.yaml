# Three 27-inch screens, the outer two turned in by 45 degrees, with a camera above each.
# Millimetres from the middle screen's centre: x to the subject's right, y up, z towards the subject.
version: 1
name: reference
geometry: drawn
subject_mm: [0, 0, 600]

acquisition:
  rate_hz: 90
  exposure_us: 2000
  gain_db: 0
  ring_s: 2

trigger_box:
  port: /dev/gazerig-box

imu:
  port: /dev/gazerig-imu
  rate_hz: 400
  mount: {x: up, z: back}  # flat against the back of the head
  sync_wired: true

cameras:
  - name: left
    serial: "17000001"
    position_mm: [-509.6, 200, 211.1]
    aim_mm: [0, 0, 600]
    lens: {focal_mm: 25, f_number: 5.6}
  - name: middle
    serial: "17000002"
    position_mm: [0, 200, 0]
    aim_mm: [0, 0, 600]
    lens: {focal_mm: 25, f_number: 5.6}
  - name: right
    serial: "17000003"
    position_mm: [509.6, 200, 211.1]
    aim_mm: [0, 0, 600]
    lens: {focal_mm: 25, f_number: 5.6}

leds:  # above and below the screens' joins and ends
  - {channel: 0, position_mm: [-720.6, 180, 422.1]}
  - {channel: 1, position_mm: [-298.5, 180, 0]}
  - {channel: 2, position_mm: [298.5, 180, 0]}
  - {channel: 3, position_mm: [720.6, 180, 422.1]}
  - {channel: 4, position_mm: [-720.6, -180, 422.1]}
  - {channel: 5, position_mm: [-298.5, -180, 0]}
  - {channel: 6, position_mm: [298.5, -180, 0]}
  - {channel: 7, position_mm: [720.6, -180, 422.1]}

# The LEDs stay dark until you enter your own parts' maxima here. See docs/wiring.md.
# led_safety:
#   radiant_intensity_w_sr:
#   emitter_area_mm2:
#   wavelength_nm:
#   closest_distance_mm:

screens:
  - name: left
    output: DP-1
    size_px: [2560, 1440]
    size_mm: [597, 336]
    centre_mm: [-509.6, 0, 211.1]
    yaw_deg: 45
  - name: middle
    output: DP-2
    size_px: [2560, 1440]
    size_mm: [597, 336]
    centre_mm: [0, 0, 0]
  - name: right
    output: DP-3
    size_px: [2560, 1440]
    size_mm: [597, 336]
    centre_mm: [509.6, 0, 211.1]
    yaw_deg: -45
