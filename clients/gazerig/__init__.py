"""An open multi-camera eye tracker."""
