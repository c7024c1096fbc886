"""The pure core: values and times in, bundles and poses out. No sockets, threads or sleeps."""
