"""The acquisition daemon: device drivers, clock fits, the bundler and the service around them."""
