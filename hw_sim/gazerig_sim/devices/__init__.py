"""The devices as pure models, each as awkward as its real counterpart is known to be."""
