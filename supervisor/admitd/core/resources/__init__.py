"""The things that jobs wait for and hold. Each implements `base.Resource`."""
